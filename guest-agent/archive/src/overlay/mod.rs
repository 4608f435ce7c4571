//! Archives of a live overlay.
//!
//! Files are read and changed through the overlay, as any program would. Its upper folder says only
//! where to look, so nothing here depends on how overlayfs spells a deletion or a move.

mod aliases;
mod clock;
mod index;
mod node;
mod pack;
mod place;
mod restore;
mod staging;
mod unpack;

use std::fs::File;

/// The open folders of a mounted overlay. No link in them is ever followed out.
pub struct Overlay {
    /// Where it is mounted.
    pub root: File,
    /// Its upper folder. Packing and unpacking lock it, so each needs one opened anew.
    pub upper: File,
    /// Its lower folder.
    pub image: File,
    /// The folder `index` in its work folder, if it is mounted with `index=on`.
    pub links: Option<File>,
}
