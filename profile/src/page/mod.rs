//! One web page that holds a profile and the code to explore it. That code is in `web/page/`, and
//! `web/page/data.js` describes what is written here.

mod calls;
mod code;
mod column;
mod data;
mod document;
mod marks;
mod run;
mod sources;
mod threads;

pub use self::document::Page;
pub(crate) use self::run::{Contrast, Run};
pub use self::sources::SourceFile;
