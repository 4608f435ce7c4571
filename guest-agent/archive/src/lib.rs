//! A sandbox's files as a tar archive, relative to its image.
//!
//! The agent packs and unpacks an [`Overlay`], and the host joins and checks archives with [`flatten`].
//!
//! # Format
//!
//! An archive is an uncompressed pax tar in the style of an OCI layer. Its entries apply in order.
//!
//! - `.wh.NAME` deletes `NAME`, and `.wh..wh..opq` empties its folder.
//! - The record `comment=literal` marks a file that really has such a name, and `comment=whiteout`
//!   the deletion of a file named `.wh..opq`.
//! - A first entry named `.caged-snapshot.json` is the host's label, and no file.
//! - A file with holes is in GNU's sparse format 1.0.
//! - A hard link names an earlier entry.
//! - A folder that has no entry of its own is the image's, which may be a link to one.
//!
//! It keeps numeric owners, modes, and times of modification to the nanosecond. Of a file's or a
//! folder's extended attributes it keeps `user.*` (but not `user.overlay.*`), ACLs, and capabilities
//! without their namespace. It keeps nothing of the root folder itself, and no `chattr` flags.
//!
//! GNU's long names and its old sparse format are read too. ACLs as text, from `tar --acls`, are not.
//!
//! # Limits
//!
//! | What | At most |
//! |---|---|
//! | A path | 16 KiB, and 1,024 folders deep |
//! | An entry's headers | 1 MiB, of which 256 KiB are extended attributes |
//! | Data, in one archive | 64 GiB |
//! | The label | 64 KiB |
//! | Entries, in all layers | 16 million |
//! | Memory for their names | 512 MiB, or about 3 million files |

mod entry;
mod error;
mod flatten;
mod overlay;
mod pax;
mod read;
mod tree;
mod write;

pub use crate::error::Error;
pub use crate::flatten::flatten;
pub use crate::overlay::Overlay;

/// The length of an archive that changes nothing. All of its bytes are zero.
pub const EMPTY_LEN: u64 = 1024;
