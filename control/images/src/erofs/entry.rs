//! Reading one tar entry into the tree.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Read};

use tar::{Entry, EntryType, Header};

use super::blocks::Blocks;
use super::extensions::Extensions;
use super::format::{Attributes, BLOCK, FileType, Xattrs, narrow};
use super::invalid;
use super::tree::{Content, Node, Tree};

const NANOSECONDS: u32 = 1_000_000_000;

/// Adds `entry` to `tree`, and its data to `blocks`.
pub(super) fn add(
    entry: &mut Entry<'_, impl Read>,
    extensions: &Extensions,
    tree: &mut Tree,
    blocks: &mut Blocks<'_>,
) -> io::Result<()> {
    let header = entry.header().clone();
    let path = path(&header, extensions);
    let short_target = header.link_name_bytes().unwrap_or_default();
    let target = extensions.get("linkpath").unwrap_or(&short_target);
    let size = entry.size();
    // The tar crate finds the next header by the size in this one.
    if extensions.number("size", Ok(size))? != size {
        return Err(invalid("PAX files of 8 GiB or more are not supported"));
    }
    if extensions.under("GNU.sparse.").next().is_some() {
        return Err(invalid("sparse entries are not supported"));
    }

    let content = match header.entry_type() {
        EntryType::Link => return tree.link(&path, target),
        EntryType::Directory => Content::Directory(BTreeMap::new()),
        EntryType::Symlink if (1..BLOCK).contains(&target.len()) => Content::Symlink(target.into()),
        EntryType::Symlink => return Err(invalid("Linux refuses its target")),
        EntryType::Char => device(&header, FileType::CharacterDevice)?,
        EntryType::Block => device(&header, FileType::BlockDevice)?,
        EntryType::Fifo => Content::Special { file_type: FileType::Fifo, major: 0, minor: 0 },
        EntryType::Regular | EntryType::Continuous => {
            Content::File { first_block: blocks.append(entry, size)?, size }
        }
        other => return Err(invalid(format!("its type {other:?} is not supported"))),
    };
    tree.insert(&path, Node { attributes: attributes(&header, extensions)?, content })
}

pub(super) fn path<'a>(header: &'a Header, extensions: &'a Extensions) -> Cow<'a, [u8]> {
    extensions.get("path").map_or_else(|| header.path_bytes(), Cow::Borrowed)
}

fn device(header: &Header, file_type: FileType) -> io::Result<Content> {
    match (header.device_major()?, header.device_minor()?) {
        (Some(major @ ..0x1000), Some(minor @ ..0x10_0000)) => {
            Ok(Content::Special { file_type, major, minor })
        }
        _ => Err(invalid("Linux refuses its device number")),
    }
}

fn attributes(header: &Header, extensions: &Extensions) -> io::Result<Attributes> {
    let mtime = match extensions.get("mtime") {
        Some(text) => str::from_utf8(text).ok().and_then(parse_time),
        None => Some((header.mtime()?.cast_signed(), 0)),
    };
    let mut xattrs = Xattrs::default();
    for (name, value) in extensions.under("SCHILY.xattr.") {
        xattrs.push(name, value)?;
    }
    Ok(Attributes {
        permissions: narrow(header.mode()? & 0o7777, "its mode")?,
        uid: narrow(extensions.number("uid", header.uid())?, "its owner")?,
        gid: narrow(extensions.number("gid", header.gid())?, "its group")?,
        mtime: mtime.ok_or_else(|| invalid("its mtime is not a number"))?,
        xattrs,
    })
}

/// Parses decimal seconds into whole seconds and the nanoseconds after them.
fn parse_time(text: &str) -> Option<(i64, u32)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let seconds: i64 = whole.parse().ok()?;
    let nanoseconds: u32 = format!("{fraction:0<9.9}").parse().ok()?;
    if whole.starts_with('-') && nanoseconds > 0 {
        Some((seconds.checked_sub(1)?, NANOSECONDS - nanoseconds))
    } else {
        Some((seconds, nanoseconds))
    }
}

#[cfg(test)]
mod tests {
    use super::parse_time;

    #[test]
    fn times_keep_their_fraction_on_both_sides_of_the_epoch() {
        assert_eq!(parse_time("17"), Some((17, 0)));
        assert_eq!(parse_time("17.25"), Some((17, 250_000_000)));
        assert_eq!(parse_time("17.1234567899"), Some((17, 123_456_789)));
        assert_eq!(parse_time("-0.25"), Some((-1, 750_000_000)));
        assert_eq!(parse_time("soon"), None);
    }
}
