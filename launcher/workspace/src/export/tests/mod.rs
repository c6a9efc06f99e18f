//! Patches against real git, and the host's end against a hostile guest and a hostile workspace.

mod hostile;
mod memory;
mod patches;
mod peer;
mod places;
mod room;
