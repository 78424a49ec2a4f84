//! The `#[test]` of `muster-testbed`'s harness.

use proc_macro::TokenStream;
use quote::quote;
use syn::{ItemFn, parse_macro_input};

/// Registers a function with `muster_testbed::run_tests`.
#[proc_macro_attribute]
pub fn test(_arguments: TokenStream, item: TokenStream) -> TokenStream {
    let function = parse_macro_input!(item as ItemFn);
    let name = &function.sig.ident;
    quote! {
        #function
        ::muster_testbed::submit!(::muster_testbed::Test {
            path: concat!(module_path!(), "::", stringify!(#name)),
            body: #name,
        });
    }
    .into()
}
