//! Delivers from a real store to a consumer over HTTP, and to files in a folder.

mod archive;
mod archive_faults;
mod events;
mod formats;
mod resends;
mod rig;
mod transport;
