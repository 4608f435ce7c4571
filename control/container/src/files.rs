//! The files that a container's users own: unpacked images and writable layers.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use caged_launcher::{Action, IdMap, Plan};

use crate::error::OnPath;
use crate::launcher::Launcher;
use crate::{Error, cgroup, id_map};

const LAYER: &str = "layer";
/// In a tree, a link to the archive that it came from.
const SOURCE: &str = "source";
/// Among the trees, the one that is not whole: it is being unpacked or removed.
const ASIDE: &str = "unpacking";

/// Unpacks the archive `tar`, known as `image_id`, under `trees`, unless that was done before.
/// Calls at the same time share the work, and an interrupted one is done again.
pub fn unpack(tar: &Path, image_id: &str, ids: IdMap, trees: &Path) -> Result<PathBuf, Error> {
    let tree = trees.join(format!("{image_id}-{}-{}", ids.uid, ids.gid));
    let tar = std::path::absolute(tar).on("find", tar)?;
    unpack_at(&tar, ids, trees, &tree)?;
    let source = tree.join(SOURCE);
    if !fs::read_link(&source).is_ok_and(|known| known == tar) {
        let _lock = lock(trees)?;
        let _ = fs::remove_file(&source);
        symlink(&tar, &source).on("create", &source)?;
    }
    Ok(tree)
}

/// Unpacks the image of `tree` beside it, for a container whose root is the host's user.
pub(crate) fn unpack_again(tree: &Path, ids: IdMap) -> Result<PathBuf, Error> {
    let (source, twin) = (tree.join(SOURCE), tree.with_added_extension("user"));
    let tar = fs::read_link(&source).on("read", &source)?;
    unpack_at(&tar, ids, tree.parent().unwrap_or(tree), &twin).map(|()| twin)
}

fn unpack_at(tar: &Path, ids: IdMap, trees: &Path, tree: &Path) -> Result<(), Error> {
    if tree.exists() {
        return Ok(());
    }
    // Other users must not reach the image's set-uid programs.
    DirBuilder::new().recursive(true).mode(0o700).create(trees).on("create", trees)?;
    let lock = lock(trees)?;
    if tree.exists() {
        return Ok(());
    }

    let aside = empty_aside(trees)?;
    let folder = create_layer(&aside)?;
    let action = Action::Unpack { tar: tar.to_owned() };
    let unpacked = Launcher::run(&Plan { ids, folder: folder.clone(), action })
        .and_then(|()| rustix::fs::syncfs(&lock).on("sync", trees))
        .and_then(|()| fs::rename(&folder, tree).on("create", tree));
    unpacked.and(remove(&aside))
}

/// Removes what [`unpack`] made of the image `image_id`. No container may be running on it.
pub fn remove_unpacked(image_id: &str, trees: &Path) -> Result<(), Error> {
    if !trees.exists() {
        return Ok(());
    }
    let (_lock, prefix) = (lock(trees)?, format!("{image_id}-"));
    for entry in fs::read_dir(trees).on("read", trees)? {
        let entry = entry.on("read", trees)?;
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
            let (tree, aside) = (entry.path(), empty_aside(trees)?);
            fs::rename(&tree, aside.join(LAYER)).on("remove", &tree)?;
            remove(&aside)?;
        }
    }
    Ok(())
}

fn lock(trees: &Path) -> Result<File, Error> {
    let lock = File::open(trees).on("open", trees)?;
    lock.lock().on("lock", trees).map(|()| lock)
}

fn empty_aside(trees: &Path) -> Result<PathBuf, Error> {
    let aside = trees.join(ASIDE);
    remove(&aside)?;
    fs::create_dir(&aside).on("create", &aside).map(|()| aside)
}

/// Removes what a container left in `folder` and in the control groups, and then the folder.
pub fn remove(folder: &Path) -> Result<(), Error> {
    if !folder.exists() {
        return Ok(());
    }
    cgroup::remove(folder)?;
    let layer = folder.join(LAYER);
    if layer.exists() && fs::remove_dir(&layer).is_err() {
        Launcher::run(&Plan { ids: id_map()?, folder: layer, action: Action::Clear })?;
    }
    fs::remove_dir_all(folder).on("remove", folder)
}

/// Makes a folder that the container's root, a stranger to the host, may write in.
pub(crate) fn create_layer(parent: &Path) -> Result<PathBuf, Error> {
    let layer = parent.join(LAYER);
    fs::create_dir_all(&layer).on("create", &layer)?;
    fs::set_permissions(&layer, Permissions::from_mode(0o777)).on("share", &layer)?;
    Ok(layer)
}
