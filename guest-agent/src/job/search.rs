//! Finds files by their names, and lines in them. It follows no link.

use std::fs::{self, DirEntry};
use std::io::{self, Read};
use std::path::Path;

use caged_protocol::Match;
use fast_glob::glob_match;

use super::files::open_regular;

/// Longer files are not read.
const MAX_FILE: u64 = 4 << 20;
const MAX_LINE_CHARS: usize = 200;

pub struct Search<'a> {
    pub root: &'a Path,
    /// Over the path from the root or, if it has no slash, over the name.
    pub glob: &'a str,
    pub text: Option<&'a str>,
    /// Names of folders that are entered only if the glob has them. So is `.git`.
    pub skipped: &'a [String],
}

impl Search<'_> {
    pub fn run(&self) -> io::Result<Vec<Match>> {
        let (mut found, mut waiting) = (Vec::new(), entries(self.root)?);
        while let Some(entry) = waiting.pop().filter(|_| found.len() < Match::MAX_COUNT) {
            let (path, name) = (entry.path(), entry.file_name());
            let name = name.to_string_lossy();
            let inside = path.strip_prefix(self.root).unwrap_or(&path).to_string_lossy();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if self.enters(&name) {
                    // What cannot be read has no matches.
                    waiting.extend(entries(&path).unwrap_or_default());
                }
            } else if glob_match(self.glob, if self.glob.contains('/') { &*inside } else { &name })
            {
                let lines = self.text.map_or(vec![None], |text| lines_with(&path, text));
                found.extend(lines.into_iter().map(|line| Match { path: (*inside).into(), line }));
            }
        }
        found.truncate(Match::MAX_COUNT);
        Ok(found)
    }

    fn enters(&self, name: &str) -> bool {
        let is_skipped = name == ".git" || self.skipped.iter().any(|skipped| skipped == name);
        !is_skipped || self.glob.split('/').any(|part| part == name)
    }
}

/// The last name first.
fn entries(folder: &Path) -> io::Result<Vec<DirEntry>> {
    let mut entries: Vec<_> = fs::read_dir(folder)?.flatten().collect();
    entries.sort_by_cached_key(|entry| std::cmp::Reverse(entry.file_name()));
    Ok(entries)
}

fn lines_with(path: &Path, text: &str) -> Vec<Option<(usize, String)>> {
    let mut contents = String::new();
    let read = open_regular(path, libc::O_NOFOLLOW)
        .and_then(|file| file.take(MAX_FILE + 1).read_to_string(&mut contents));
    if !read.is_ok_and(|len| len as u64 <= MAX_FILE) || contents.contains('\0') {
        return Vec::new();
    }
    let lines = (1..).zip(contents.lines()).filter(|(_, line)| line.contains(text));
    let start =
        |(number, line): (_, &str)| Some((number, line.chars().take(MAX_LINE_CHARS).collect()));
    lines.take(Match::MAX_COUNT).map(start).collect()
}
