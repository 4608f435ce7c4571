//! Finds a project's file, and reads it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::document::read_text;
use crate::error::shown;
use crate::{Error, Remark};

/// The file's names. The first wins.
pub(crate) const FILE_NAMES: [&str; 2] = [".caged.yaml", ".caged.yml"];

/// A folder, and what its file says.
#[derive(Debug)]
pub struct Project {
    pub(crate) folder: PathBuf,
    pub(crate) file: Option<PathBuf>,
    pub(crate) config: Config,
}

impl Project {
    /// The project whose file is in `start`, or in the nearest folder above it within `top`.
    /// Without a file, it is `start` with the default settings. Both paths must be canonical.
    pub fn find(start: &Path, top: &Path) -> Result<Self, Error> {
        let mut folders = start.ancestors().take_while(|folder| folder.starts_with(top));
        let Some((folder, file)) = folders.find_map(|folder| Some((folder, file_in(folder)?)))
        else {
            return Ok(Self { folder: start.into(), file: None, config: Config::default() });
        };
        let target = fs::canonicalize(&file).map_err(Error::io("read", &file))?;
        let reason = if !target.starts_with(top) {
            "is a link that leads out of the project; to use it, name it with --config"
        } else if !target.is_file() {
            "is not a file; remove it"
        } else {
            return Self::with_file(folder, &file);
        };
        Err(Error::Refused { file, reason })
    }

    /// The project in `folder`, with a file that the user named.
    pub fn with_file(folder: &Path, file: &Path) -> Result<Self, Error> {
        let config = Config::parse(&read_text(file, File::open(file))?)
            .map_err(|remark| Error::Invalid { file: file.into(), remark })?;
        Ok(Self { folder: folder.into(), file: Some(file.into()), config })
    }

    /// The folder that the file's paths start from.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Its file, if it has one.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// What in the file has no effect, each with its line. They are safe to print.
    pub fn warnings(&self) -> Vec<String> {
        let file = self.file().map(shown).unwrap_or_default();
        self.config.warnings.iter().map(|remark| format!("{file}, {remark}")).collect()
    }

    /// Where its values stand, for errors that are found later.
    pub fn mentions(&self) -> Mentions {
        let file = self.file().map(shown).unwrap_or_default();
        Mentions { file, values: self.config.mentions.clone() }
    }
}

/// The lines of the values that a file cannot judge by itself.
#[derive(Debug)]
pub struct Mentions {
    file: String,
    values: Vec<(String, Remark)>,
}

impl Mentions {
    /// The file, line and key of the value that `refusal` quotes. It is safe to print.
    pub fn place_of(&self, refusal: &str) -> Option<String> {
        let is_quoted = |value: &str| refusal.contains(&format!("{value:?}"));
        let (_, place) = self.values.iter().find(|(value, _)| is_quoted(value))?;
        Some(format!("{}, {place}", self.file))
    }
}

pub(crate) fn file_in(folder: &Path) -> Option<PathBuf> {
    FILE_NAMES.iter().map(|name| folder.join(name)).find(|file| file.symlink_metadata().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder() -> (tempfile::TempDir, PathBuf) {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().canonicalize().unwrap();
        fs::create_dir_all(path.join("app/src")).unwrap();
        (dir, path)
    }

    #[test]
    fn the_nearest_file_within_the_top_is_found() {
        let (_dir, root) = folder();
        let (app, src) = (root.join("app"), root.join("app/src"));
        fs::write(root.join(".caged.yaml"), "template: outer").unwrap();
        assert_eq!(Project::find(&src, &app).unwrap().file(), None);
        fs::write(app.join(".caged.yml"), "template: inner").unwrap();
        let project = Project::find(&src, &root).unwrap();
        assert_eq!(project.folder(), app);
        assert_eq!(project.config.sandbox.template.as_deref(), Some("inner"));
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let (_dir, root) = folder();
        let text = "# café\ninit_script: |\n  echo é\n  make\n";
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.into(), windows.into_bytes(), utf16] {
            fs::write(root.join(".caged.yaml"), bytes).unwrap();
            let script = Project::find(&root, &root).unwrap().config.sandbox.init_script;
            assert_eq!(script.as_deref(), Some("echo é\nmake\n"));
        }
    }

    #[test]
    #[cfg(unix)]
    fn a_link_out_of_the_project_and_an_endless_file_are_refused() {
        let (_dir, root) = folder();
        let app = root.join("app");
        fs::write(root.join("private.yaml"), "env: {KEY: secret}").unwrap();
        std::os::unix::fs::symlink("../private.yaml", app.join(".caged.yaml")).unwrap();
        assert!(Project::find(&app, &app).unwrap_err().to_string().contains("leads out"));
        let endless = Project::with_file(&app, Path::new("/dev/zero"));
        assert!(endless.unwrap_err().to_string().contains("larger than 256 KiB"));
    }
}
