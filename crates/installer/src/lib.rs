//! Serves operator catalogs.

mod catalogs {
    pub mod content;
    pub mod http;
}

pub use catalogs::content::Content;
pub use catalogs::http::Shelf;
