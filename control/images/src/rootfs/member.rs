//! What the headers of one tar entry describe.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;

use tar::{EntryType, Header};

use super::extensions::Extensions;
use super::tree::{Attributes, Content, Node, PATH_MAX, Special, Xattr};
use super::{Budget, invalid};

pub(super) const XATTR_KEY: &str = "SCHILY.xattr.";
/// An image lies under an overlay, which would take these as orders.
const OVERLAY_XATTRS: [&[u8]; 2] = [b"trusted.overlay.", b"user.overlay."];
const NANOSECONDS: u32 = 1_000_000_000;

pub(crate) struct Member {
    pub(super) path: Vec<u8>,
    pub(super) body: Body,
}

pub(super) enum Body {
    Node(Node),
    /// Another name for the file at this path.
    HardLink(Vec<u8>),
}

impl Member {
    /// Calls `read_file` if data follows the header.
    pub(super) fn parse(
        header: &Header,
        extensions: &Extensions,
        budget: &mut Budget,
        read_file: impl FnOnce(&mut Budget) -> io::Result<Content>,
    ) -> io::Result<Self> {
        let path = path(header, extensions).into_owned();
        let short_target = header.link_name_bytes().unwrap_or_default();
        let target = extensions.get("linkpath").unwrap_or(&short_target);
        if path.len() >= PATH_MAX {
            return Err(invalid("its path is too long"));
        }
        budget.remember(size_of::<Self>() + path.len() + target.len())?;

        let is_valid_target = (1..PATH_MAX).contains(&target.len()) && !target.contains(&0);
        let content = match header.entry_type() {
            EntryType::Link | EntryType::Symlink if !is_valid_target => {
                return Err(invalid("Linux refuses its target"));
            }
            EntryType::Link => return Ok(Self { path, body: Body::HardLink(target.into()) }),
            EntryType::Symlink => Content::Symlink(target.into()),
            EntryType::Directory => Content::Directory(BTreeMap::new()),
            // Before POSIX, the slash was all that marked a directory.
            EntryType::Regular if path.ends_with(b"/") => Content::Directory(BTreeMap::new()),
            EntryType::Char => device(header, Special::CharacterDevice)?,
            EntryType::Block => device(header, Special::BlockDevice)?,
            EntryType::Fifo => Content::Special { kind: Special::Fifo, major: 0, minor: 0 },
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => read_file(budget)?,
            other => return Err(invalid(format!("its type {other:?} is not supported"))),
        };
        let attributes = attributes(header, extensions, budget)?;
        Ok(Self { path, body: Body::Node(Node { attributes, content }) })
    }

    pub(super) fn is_directory(&self) -> bool {
        matches!(&self.body, Body::Node(node) if node.children().is_some())
    }

    /// The path of its directory, and its name there.
    pub(super) fn split(&self) -> (&[u8], &[u8]) {
        let path = self.path.strip_suffix(b"/").unwrap_or(&self.path);
        path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
    }
}

pub(super) fn path<'a>(header: &'a Header, extensions: &'a Extensions) -> Cow<'a, [u8]> {
    let long = extensions.get("GNU.sparse.name").or_else(|| extensions.get("path"));
    long.map_or_else(|| header.path_bytes(), Cow::Borrowed)
}

fn device(header: &Header, kind: Special) -> io::Result<Content> {
    match (header.device_major()?, header.device_minor()?) {
        (Some(major @ ..0x1000), Some(minor @ ..0x10_0000)) => {
            Ok(Content::Special { kind, major, minor })
        }
        _ => Err(invalid("Linux refuses its device number")),
    }
}

fn attributes(
    header: &Header,
    extensions: &Extensions,
    budget: &mut Budget,
) -> io::Result<Attributes> {
    let mtime = match extensions.get("mtime") {
        Some(text) => str::from_utf8(text).ok().and_then(parse_time),
        None => Some((header.mtime()?.cast_signed(), 0)),
    };
    let id = |key, field, what| {
        let id = u32::try_from(extensions.number(key, field)?);
        id.map_err(|_| invalid(format!("its {what} is too large")))
    };
    Ok(Attributes {
        permissions: (header.mode()? & 0o7777) as u16,
        uid: id("uid", header.uid(), "owner")?,
        gid: id("gid", header.gid(), "group")?,
        mtime: mtime.ok_or_else(|| invalid("its mtime is not a number"))?,
        xattrs: xattrs(extensions, budget)?,
    })
}

fn xattrs(extensions: &Extensions, budget: &mut Budget) -> io::Result<Vec<Xattr>> {
    let is_kept = |name: &[u8]| !OVERLAY_XATTRS.iter().any(|prefix| name.starts_with(prefix));
    let keep = |(name, value): (&[u8], &[u8])| {
        if u8::try_from(name.len()).is_err() || u16::try_from(value.len()).is_err() {
            return Err(invalid("one of its extended attributes is too large"));
        }
        budget.remember(name.len() + value.len())?;
        Ok(Xattr { name: name.into(), value: value.into() })
    };
    extensions.under(XATTR_KEY).filter(|(name, _)| is_kept(name)).map(keep).collect()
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
