//! A first `.caged.yaml`, to suit what is in a folder.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::project::{FILE_NAMES, file_in};

/// How to set up the projects that have a certain file.
struct Recipe {
    marker: &'static str,
    template: &'static str,
    packages: &'static str,
    install: &'static str,
}

const fn recipe(
    marker: &'static str,
    template: &'static str,
    packages: &'static str,
    install: &'static str,
) -> Recipe {
    Recipe { marker, template, packages, install }
}

/// The first that fits is used, so lock files come before manifests.
const RECIPES: [Recipe; 12] = [
    recipe("pnpm-lock.yaml", "node", "npm:pnpm", "pnpm install --frozen-lockfile"),
    recipe(".yarnrc.yml", "node", "", "npx --yes corepack yarn install --immutable"),
    recipe("yarn.lock", "node", "", "npx --yes yarn install --frozen-lockfile"),
    recipe("bun.lock", "node", "npm:bun", "bun install --frozen-lockfile"),
    recipe("package-lock.json", "node", "", "npm ci"),
    recipe("uv.lock", "python", "pip:uv", "uv sync --frozen"),
    recipe("poetry.lock", "python", "pip:poetry", "poetry install"),
    recipe("Pipfile.lock", "python", "pip:pipenv", "pipenv sync --dev"),
    recipe("go.mod", "go-122", "", "go mod download"),
    recipe("requirements.txt", "python", "", "pip install -r requirements.txt"),
    recipe("pyproject.toml", "python", "", "pip install -e ."),
    recipe("package.json", "node", "", "npm install --no-package-lock"),
];

const OPTIONS: &str = "
# Installed, and given the use of a key that `caged secrets set` has stored.
# agents: [claude-code]

# Dollars, for models and compute together.
# budget: 5

# Other stored secrets. The sandbox sees only placeholders.
# secrets: [GITHUB_TOKEN]
# Only these hosts can be reached. Set-up also reaches the package registries.
# allowed_hosts: [api.anthropic.com]

# $NAME comes from your environment, and `caged up` asks before it takes one.
# env:
#   LOG_LEVEL: $LOG_LEVEL

# Files to copy in although git ignores them.
# include: [.env]

# Started on every boot.
# services:
#   web: ./serve
";

/// Writes a commented file that suits `folder`, unless it has one. Returns its path.
pub fn write_starter(folder: &Path) -> Result<PathBuf, Error> {
    if let Some(file) = file_in(folder) {
        return Err(Error::Refused { file, reason: "exists already; edit it, or remove it first" });
    }
    let path = folder.join(FILE_NAMES[0]);
    let text =
        starter(RECIPES.iter().find(|recipe| fs::metadata(folder.join(recipe.marker)).is_ok()));
    File::create_new(&path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(Error::io("write", &path))?;
    Ok(path)
}

fn starter(recipe: Option<&Recipe>) -> String {
    let template =
        recipe.map_or("# template: node".into(), |it| format!("template: {}", it.template));
    let packages = match recipe.map_or("", |recipe| recipe.packages) {
        "" => "# packages: [make]".into(),
        packages => format!("packages: [\"{packages}\"]"),
    };
    let script = recipe
        .map_or("# init_script: make".into(), |recipe| format!("init_script: {}", recipe.install));
    format!(
        "# The sandbox that `caged up` makes. `caged init --schema` describes every key.\n\
         {template}\n\
         resources:\n  cpu: 2\n  memory: 2GB\n\n\
         # Added to the image, and cached.\n{packages}\n\n\
         # Runs once, when the project's files are in.\n{script}\n{OPTIONS}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn every_starter_is_valid_and_so_are_its_commented_keys() {
        for recipe in RECIPES.iter().map(Some).chain([None]) {
            let text = starter(recipe);
            let config = Config::parse(&text).unwrap();
            assert_eq!(config.sandbox.init_script.as_deref(), recipe.map(|recipe| recipe.install));
            let keys = text.lines().filter(|line| line.contains(':'));
            let all: Vec<_> = keys.map(|line| line.trim_start_matches("# ")).collect();
            let config = Config::parse(&all.join("\n")).unwrap();
            assert_eq!((config.warnings, config.include), (vec![], vec![".env".into()]));
        }
    }

    #[test]
    fn the_lock_file_decides_and_nothing_is_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["package.json", "package-lock.json"] {
            fs::write(folder.path().join(name), "{}").unwrap();
        }
        let path = write_starter(folder.path()).unwrap();
        assert!(fs::read_to_string(&path).unwrap().contains("\ninit_script: npm ci\n"));
        fs::rename(&path, path.with_extension("yml")).unwrap();
        assert!(write_starter(folder.path()).unwrap_err().to_string().contains("exists already"));
        assert!(!path.exists());
    }
}
