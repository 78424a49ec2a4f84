//! HTTP clients.

/// A client that trusts the system's certificates.
pub(crate) fn client() -> reqwest::ClientBuilder {
    super::os::prepare_tls();
    reqwest::Client::builder()
}

/// A client for an agent's server on this machine: no proxy, and no certificates to load.
pub(crate) fn loopback_client() -> reqwest::ClientBuilder {
    client().no_proxy().tls_certs_only([])
}
