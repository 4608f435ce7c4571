//! The file's keys.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use caged_api::{CreateSandbox, Mount};
use caged_notation::Money;
use url::Url;

use crate::section::{Field, Section};
use crate::variables::Unexpanded;
use crate::yaml::{self, Value};
use crate::{Remark, parse_mount};

/// More would push what matters off the screen.
const MAX_WARNINGS: usize = 20;

/// What the file says.
#[derive(Debug, Default)]
pub struct Config {
    /// The settings that need nothing from the host.
    pub sandbox: CreateSandbox,
    pub env: BTreeMap<String, Unexpanded>,
    pub repo: Repo,
    pub include: Vec<String>,
    pub mounts: Vec<Mount>,
    pub warnings: Vec<Remark>,
    /// The values that only the server or the repository can judge, each with its key and line.
    pub mentions: Vec<(String, Remark)>,
    /// The full name of every key that a file may have.
    keys: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Repo {
    pub location: Option<Location>,
    pub branch: Option<String>,
    pub commit: Option<String>,
    pub subdirectory: Option<String>,
    pub token: Option<Unexpanded>,
}

/// Where a repository is.
#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Remote(Url),
    Folder(String),
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, Remark> {
        let mut config = Self::default();
        let mut top = Section::root(yaml::parse(text)?)?;
        let resources = config.read_resources(&mut top)?;
        let repo = config.read_repo(&mut top)?;
        config.read_network(&mut top)?;
        config.read_setup(&mut top)?;
        config.read_spending(&mut top)?;
        config.read_rest(&mut top)?;

        let sections = [top, resources, repo];
        config.keys = sections.iter().flat_map(Section::known).collect();
        let unknown = sections.iter().flat_map(|section| section.unknown(&config.keys));
        config.warnings.extend(unknown.take(MAX_WARNINGS));
        config.warnings.sort_by_key(Remark::line);
        Ok(config)
    }

    fn read_resources(&mut self, top: &mut Section) -> Result<Section, Remark> {
        let mut resources = Section::nested("resources", top.take("resources"), "memory: 2GB")?;
        let cpus = self.either(resources.take("cpu"), top.take("cpus"));
        let memory = self.either(resources.take("memory"), top.take("memory"));
        let disk = self.either(resources.take("disk"), top.take("disk"));
        let whole = |text: &str| text.parse().map_err(|_| "give a whole number from 1 to 8");
        self.sandbox.cpus = amount(cpus, whole, 1..=8, "give from 1 to 8")?;
        self.sandbox.memory_mb = amount(
            memory,
            caged_notation::memory_mib,
            128..=8192,
            "give from 128MB to 8GB; a number without a unit is in MB",
        )?;
        self.sandbox.disk_gb = amount(
            disk,
            caged_notation::disk_gib,
            1..=50,
            "give from 1GB to 50GB; a number without a unit is in GB",
        )?;
        Ok(resources)
    }

    fn read_repo(&mut self, top: &mut Section) -> Result<Section, Remark> {
        let (bare, section) = match top.take("repo") {
            Some(field) if matches!(field.node.value, Value::Text(_)) => (Some(field), None),
            section => (None, section),
        };
        let mut repo = Section::nested("repo", section, "url: https://example.com/app.git")?;
        let token = self.either(repo.take("token"), repo.take("token_env"));
        let subdirectory = repo.take("subdirectory");
        if let Some(field) = &subdirectory {
            self.mention(read(Some(field.clone()), inner_path)?, field);
        }
        self.repo = Repo {
            location: read(repo.take("url").or(bare), Location::parse)?,
            branch: word(repo.take("branch"))?,
            commit: word(repo.take("commit"))?,
            subdirectory: read(subdirectory, inner_path)?,
            token: match &token {
                Some(field) if field.name == "repo.token" => read(token, Unexpanded::parse)?,
                _ => read(token, Unexpanded::variable)?,
            },
        };
        Ok(repo)
    }

    fn read_network(&mut self, top: &mut Section) -> Result<(), Remark> {
        let mode = self.either(top.take("network_mode"), top.take("network"));
        let hosts = self.either(top.take("allowed_hosts"), top.take("allowlist"));
        self.sandbox.network_mode = mode.as_ref().map(|mode| mode.read(network)).transpose()?;
        let allowlist = self.mentioned_words(hosts.as_ref())?;
        self.sandbox.agents = self.mentioned_words(top.take("agents").as_ref())?;
        let reaches_nothing = allowlist.is_empty() && self.sandbox.agents.is_empty();
        match (self.sandbox.network_mode.as_deref(), hosts.or(mode)) {
            (None | Some("allowlist"), Some(field)) if reaches_nothing => {
                return Err(field.remark("list hosts in `allowed_hosts`, or use the mode `none`"));
            }
            (Some(mode @ ("full" | "none")), Some(field)) if !allowlist.is_empty() => {
                let mend = format!("has no effect in the mode `{mode}`; use the mode `allowlist`");
                self.warnings.push(field.remark(&mend));
            }
            (None, Some(_)) => self.sandbox.network_mode = Some("allowlist".into()),
            _ => {}
        }
        self.sandbox.allowlist = allowlist;
        Ok(())
    }

    fn read_setup(&mut self, top: &mut Section) -> Result<(), Remark> {
        self.sandbox.packages = self.mentioned_words(top.take("packages").as_ref())?;
        self.sandbox.init_script = top.take("init_script").as_ref().map(script).transpose()?;
        for (name, field) in pairs(top.take("services"), "web: npm run dev")? {
            self.mention([name.clone()], &field);
            match field.text() {
                Ok(line) if !line.trim().is_empty() => {
                    self.sandbox.services.insert(name, line.into());
                }
                _ => return Err(field.remark("give the shell line that starts it")),
            }
        }
        for (name, field) in pairs(top.take("env"), "NODE_ENV: test")? {
            let value = Unexpanded::parse(field.text()?).map_err(|mend| field.remark(mend))?;
            self.env.insert(name, value);
        }
        for item in top.take("include").iter().flat_map(Field::items) {
            self.include.push(item.read(inner_path)?);
        }
        Ok(())
    }

    fn read_spending(&mut self, top: &mut Section) -> Result<(), Remark> {
        if let Some(field) = top.take("budget") {
            self.sandbox.budget = read(Some(field.clone()), budget)?.filter(|&it| it > 0.0);
            if self.sandbox.budget.is_none() {
                self.warnings.push(field.remark("this sets no budget; give dollars above zero"));
            }
        }
        self.sandbox.on_budget = read(top.take("on_budget"), on_budget)?;
        let secrets = top.take("secrets");
        self.sandbox.secrets = self.mentioned_words(secrets.as_ref())?;
        match secrets {
            Some(field) if self.sandbox.secrets.iter().any(|name| name.contains(['=', '$'])) => {
                Err(field.remark("give names alone; `caged secrets set NAME` stores a value"))
            }
            _ => Ok(()),
        }
    }

    fn read_rest(&mut self, top: &mut Section) -> Result<(), Remark> {
        self.sandbox.name = self.mentioned_word(top.take("name"))?;
        self.sandbox.template = self.mentioned_word(top.take("template"))?;
        self.sandbox.workdir = self.mentioned_word(top.take("workdir"))?;
        self.sandbox.timeout = read(top.take("timeout"), idle_seconds)?.flatten();
        if let Some(field) = top.take("isolation") {
            self.warnings.push(field.remark("a file never sets this; use --isolation"));
        }
        self.sandbox.checkpoints = read(top.take("checkpoints"), checkpoints)?;
        self.sandbox.autonomy = read(top.take("autonomy"), autonomy)?;
        for item in top.take("mounts").iter().flat_map(Field::items) {
            if matches!(item.node.value, Value::Map(_)) {
                return Err(item.remark("give each a line without spaces, as in `- ./data:/data`"));
            }
            self.mounts.extend(read(Some(item), parse_mount)?);
        }
        Ok(())
    }

    fn mention(&mut self, values: impl IntoIterator<Item = String>, field: &Field) {
        self.mentions.extend(values.into_iter().map(|value| (value, field.place())));
    }

    fn mentioned_word(&mut self, field: Option<Field>) -> Result<Option<String>, Remark> {
        let word = word(field.clone())?;
        field.inspect(|field| self.mention(word.clone(), field));
        Ok(word)
    }

    fn mentioned_words(&mut self, field: Option<&Field>) -> Result<Vec<String>, Remark> {
        let mut all = Vec::new();
        for item in field.into_iter().flat_map(Field::items) {
            let words = item.words()?;
            self.mention(words.clone(), &item);
            all.extend(words);
        }
        Ok(all)
    }

    /// A key beats its alias.
    fn either(&mut self, main: Option<Field>, alias: Option<Field>) -> Option<Field> {
        if let (Some(main), Some(alias)) = (&main, &alias) {
            let mend = format!("`{}` on line {} wins; remove one", main.name, main.line);
            self.warnings.push(alias.remark(&mend));
        }
        main.or(alias)
    }
}

impl Location {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const MEND: &str = "give an address that starts with https://, or a folder as in ../app";
        if text.starts_with(['.', '/', '~']) {
            return Ok(Self::Folder(text.into()));
        }
        let url = Url::parse(text).map_err(|_| MEND)?;
        match url.scheme() {
            "http" | "https" => Ok(Self::Remote(url)),
            "file" => {
                let path = url.to_file_path().map_err(|()| MEND)?;
                Ok(Self::Folder(path.to_string_lossy().into()))
            }
            _ => Err(MEND),
        }
    }
}

fn read<T>(
    field: Option<Field>,
    read: impl Fn(&str) -> Result<T, &'static str>,
) -> Result<Option<T>, Remark> {
    let is_blank = |field: &Field| field.text().is_ok_and(|text| text.trim().is_empty());
    field.filter(|field| !is_blank(field)).map(|field| field.read(read)).transpose()
}

fn word(field: Option<Field>) -> Result<Option<String>, Remark> {
    Ok(field.map(|field| field.word()).transpose()?.filter(|word| !word.is_empty()))
}

fn pairs(field: Option<Field>, example: &str) -> Result<Vec<(String, Field)>, Remark> {
    let pairs = field.map_or(Ok(Vec::new()), |field| field.pairs(example))?;
    let is_odd = |char: char| char == '=' || char.is_whitespace() || char.is_control();
    match pairs.iter().find(|(name, _)| name.is_empty() || name.contains(is_odd)) {
        Some((_, field)) => Err(field.remark("give a name without spaces or `=`")),
        None => Ok(pairs),
    }
}

/// A size or a count. As on the wire, zero means the default.
fn amount(
    field: Option<Field>,
    parse: impl Fn(&str) -> Result<u32, &'static str>,
    range: RangeInclusive<u32>,
    mend: &'static str,
) -> Result<Option<u32>, Remark> {
    let amount = read(field, |text| match parse(text)? {
        0 => Ok(None),
        amount if range.contains(&amount) => Ok(Some(amount)),
        _ => Err(mend),
    });
    amount.map(Option::flatten)
}

fn idle_seconds(text: &str) -> Result<Option<u64>, &'static str> {
    if text == "0" {
        return Ok(None);
    }
    caged_notation::duration(text).map(|time| Some(time.as_secs().max(1)))
}

fn budget(text: &str) -> Result<f64, &'static str> {
    text.parse().map(Money::as_dollars).map_err(|_| "give an amount of dollars, as in 5 or $2.50")
}

fn on_budget(text: &str) -> Result<String, &'static str> {
    let action = text.to_lowercase();
    ["destroy", "pause"].contains(&action.as_str()).then_some(action).ok_or("give destroy or pause")
}

/// A file comes with a repository, so it may lower the usual tier and never raise it.
fn autonomy(text: &str) -> Result<String, &'static str> {
    match text.to_lowercase().as_str() {
        tier @ ("probation" | "supervised" | "trusted") => Ok(tier.into()),
        "autonomous" => Err("a file never lifts every question; use --autonomy"),
        _ => Err("give probation, supervised or trusted"),
    }
}

fn checkpoints(text: &str) -> Result<String, &'static str> {
    match text.to_lowercase().as_str() {
        // Tools that follow YAML 1.1 rewrite `off` so.
        "false" => Ok("off".into()),
        what @ ("off" | "files" | "memory") => Ok(what.into()),
        _ => Err("give off, files or memory"),
    }
}

fn network(text: &str) -> Result<String, &'static str> {
    let mode = text.to_lowercase();
    let is_mode = ["full", "allowlist", "none"].contains(&mode.as_str());
    is_mode.then_some(mode).ok_or("give full, allowlist or none")
}

/// A script, or a list of lines that ends at the first to fail.
fn script(field: &Field) -> Result<String, Remark> {
    if !matches!(field.node.value, Value::List(_)) {
        return field.text().map(Into::into);
    }
    let items = field.items();
    let lines = items.iter().map(Field::text).collect::<Result<Vec<_>, _>>()?;
    // By itself, `set -e` passes over a failure on the left of `&&`.
    Ok(format!("set -e\n{}\n", lines.join("\n(exit $?)\n")))
}

/// A path that cannot lead out of the project, with `/` between its parts.
fn inner_path(text: &str) -> Result<String, &'static str> {
    let is_absolute = text.starts_with(['/', '\\', '~']) || text.get(1..2) == Some(":");
    let parts: Vec<_> = text.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
    if is_absolute || parts.contains(&"..") {
        return Err("give a path inside the project, without `..`; `caged cp` copies other files");
    }
    if text.is_empty() || text.contains(char::is_control) {
        return Err("give one path to a line, each after a dash");
    }
    Ok(if parts.is_empty() { ".".into() } else { parts.join("/") })
}

#[cfg(test)]
#[path = "config_test.rs"]
mod tests;
