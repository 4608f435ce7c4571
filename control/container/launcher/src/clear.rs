//! Deletes a tree that a hostile workload made.

use std::path::PathBuf;
use std::{fs, io};

/// Empties the current folder.
///
/// Nesting can be deeper than any stack, path or table of descriptors allows. So this never goes
/// down: it moves each subfolder up to the top, and deals with it there.
pub fn clear() -> io::Result<()> {
    let mut names = (0u64..).map(|number| PathBuf::from(format!("deleting-{number}")));
    let mut folders = Vec::new();
    for entry in fs::read_dir(".")? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            folders.push(entry.path());
        } else {
            fs::remove_file(entry.path())?;
        }
    }
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                // An interrupted run may have left names taken.
                let name = names.find(|name| !name.exists()).ok_or(io::ErrorKind::StorageFull)?;
                fs::rename(entry.path(), &name)?;
                folders.push(name);
            } else {
                fs::remove_file(entry.path())?;
            }
        }
        fs::remove_dir(folder)?;
    }
    Ok(())
}
