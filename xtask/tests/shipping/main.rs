//! `release` and `dist`, run with the real git and cargo in a small workspace of their own.

mod dist;
mod publish;
mod registry;
mod release;
mod workspace;
