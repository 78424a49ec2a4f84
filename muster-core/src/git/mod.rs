//! What Muster knows of a repository's files without running git.

pub(crate) mod packed_refs;
mod repository;

pub(crate) use self::repository::Repository;
