//! Shows the notices of the crates that do not print.

use doberman_host::{Notice, Notices};

use crate::printer;

pub fn printed() -> Notices {
    Notices::to(|notice| match notice {
        Notice::Note(message) => printer::note(message),
        Notice::Warning(message) => printer::warning(message),
    })
}
