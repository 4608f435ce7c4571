//! One stage, as it is to be run.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::time::Duration;

use caged::{Money, SandboxBuilder};
use caged_api::{
    Condition, Exchange, OnFailure, SandboxSettings, Stage, StageConfig, StageDefaults, StageType,
    Time,
};
use caged_common::{Result, check, given, set, settings};
use serde_json::json;
use url::Url;

use super::expression::{self, Expression};
use crate::state;

const USUAL_TIMEOUT: Duration = Duration::from_hours(1);
const MAX_TIME: Duration = Duration::from_hours(90 * 24);
const USUAL_ATTEMPTS: u32 = 3;
const MAX_ATTEMPTS: u32 = 10;
const USUAL_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MAX_EXCHANGED: usize = 32;

/// The keys that mean something to only some types of stage.
const OWN_KEYS: [(&str, &[StageType]); 18] = {
    use StageType::{A2a, AwaitApproval, Command, Eval, Gate};
    [
        ("command", &[Command, Eval]),
        ("template", &[Command, Eval]),
        ("env", &[Command, Eval]),
        ("sandbox", &[Command, Eval]),
        ("clone", &[Command, Eval]),
        ("inputs", &[Command, Eval, A2a]),
        ("outputs", &[Command, Eval, A2a]),
        ("retry", &[Command, Eval, A2a]),
        ("max_attempts", &[Command, Eval, A2a]),
        ("timeout", &[Command, Eval, A2a, AwaitApproval]),
        ("require_ack", &[AwaitApproval]),
        ("config/trust_above", &[Gate]),
        ("config/cost_below", &[Gate]),
        ("config/fail_fast", &[Gate]),
        ("config/threshold", &[Eval]),
        ("config/message", &[AwaitApproval, A2a]),
        ("config/url", &[A2a]),
        ("config/secret", &[A2a]),
    ]
};

pub struct Step {
    pub name: String,
    pub kind: StageType,
    pub work: Work,
    pub needs: Vec<usize>,
    /// Those, and all that they need.
    pub ancestors: BTreeSet<usize>,
    /// The steps that make its input artifacts.
    pub suppliers: BTreeSet<usize>,
    pub when: When,
    pub test: Option<Expression>,
    pub inputs: Exchange,
    pub outputs: Exchange,
    pub on_failure: OnFailure,
    pub timeout: Duration,
    pub attempts: u32,
    backoff: Duration,
    max_backoff: Duration,
}

/// How its dependencies must have ended.
#[derive(Clone, Copy, PartialEq)]
pub enum When {
    /// Each succeeded, or failed with `continue`.
    Usual,
    Success,
    Failure,
    Always,
}

pub enum Work {
    Script(Script),
    Approval { message: Option<String>, expires: bool },
    Gate(Gate),
    Delegation(Delegation),
}

pub struct Script {
    pub command: String,
    /// Only an eval has one.
    pub threshold: Option<f64>,
    pub clone: Option<bool>,
    sandbox: SandboxSettings,
    template: Option<String>,
    env: BTreeMap<String, String>,
}

pub struct Gate {
    pub trust_above: Option<f64>,
    pub cost_below: Option<Money>,
    pub fail_fast: bool,
}

pub struct Delegation {
    pub url: Option<Url>,
    pub message: Option<String>,
    pub secret: Option<String>,
}

/// Reads one stage. What is wrong becomes a fault, and a default stands in for it.
struct Reader<'a> {
    stage: &'a Stage,
    defaults: &'a StageDefaults,
    faults: &'a mut Vec<String>,
}

impl Step {
    pub fn read(
        stage: &Stage,
        defaults: &StageDefaults,
        indexes: &HashMap<&str, usize>,
        faults: &mut Vec<String>,
    ) -> Self {
        let mut reader = Reader { stage, defaults, faults };
        reader.check_keys();
        let needs = stage.depends_on.iter().filter_map(|name| {
            let unknown = format!("it depends on {name:?}, which is no stage; check the spelling");
            reader.keep(indexes.get(&**name).copied().ok_or(unknown))
        });
        let needs = Vec::from_iter(BTreeSet::from_iter(needs));
        let condition = stage.condition.clone().unwrap_or_default();
        let test = given(condition.test.as_deref()).and_then(|text| {
            reader.keep(expression::parse(text, indexes).map_err(|why| format!("in `if`, {why}")))
        });

        let retries = || stage.retry.iter().chain(&defaults.retry);
        let attempts =
            given(stage.max_attempts).or(retries().find_map(|it| given(it.max_attempts)));
        let attempts = attempts.unwrap_or(USUAL_ATTEMPTS);
        reader.require(attempts <= MAX_ATTEMPTS, format!("give 1 to {MAX_ATTEMPTS} max_attempts"));
        let backoff = reader.time("backoff", retries().map(|it| &it.backoff));
        let max_backoff = reader.time("max_backoff", retries().map(|it| &it.max_backoff));
        let waits = stage.kind == StageType::AwaitApproval;
        let inherited = (!waits).then_some(&defaults.timeout);
        let timeout = reader.time("timeout", [&stage.timeout].into_iter().chain(inherited));
        let work = reader.work(timeout.is_some());
        let is_tried = matches!(work, Work::Script(_) | Work::Delegation(_));
        Self {
            name: stage.name.clone(),
            kind: stage.kind,
            attempts: if is_tried { attempts } else { 0 },
            work,
            needs,
            ancestors: BTreeSet::new(),
            suppliers: BTreeSet::new(),
            when: reader.when(&condition),
            test,
            inputs: reader.exchange(stage.inputs.as_ref(), true),
            outputs: reader.exchange(stage.outputs.as_ref(), false),
            // A default of `continue` must not let a run pass a refusal.
            on_failure: stage
                .on_failure
                .or(defaults.on_failure.filter(|_| is_tried))
                .unwrap_or_default(),
            timeout: timeout.unwrap_or(USUAL_TIMEOUT),
            backoff: backoff.unwrap_or(USUAL_BACKOFF),
            max_backoff: max_backoff.unwrap_or(MAX_BACKOFF).min(MAX_BACKOFF),
        }
    }

    pub fn blame(&self, fault: impl Display) -> String {
        blame(&self.name, fault)
    }

    /// Whether it still runs after a failure has stopped the run.
    pub fn handles_failure(&self) -> bool {
        matches!(self.when, When::Failure | When::Always)
    }

    /// How long to wait after so many failed attempts.
    pub fn backoff(&self, failures: usize) -> Duration {
        (1..failures).fold(self.backoff, |wait, _| wait * 2).min(self.max_backoff)
    }
}

impl Script {
    pub fn describe(&self, new: SandboxBuilder) -> Result<SandboxBuilder> {
        let new = set(new, self.template.clone(), SandboxBuilder::template);
        let new = set(new, &self.env, |new, (name, value)| new.env(name, value));
        settings::apply(new, self.sandbox.clone())
    }
}

fn blame(stage: &str, fault: impl Display) -> String {
    format!("stage {:.80}: {fault:.400}", format!("{stage:?}"))
}

/// Whether an expression can name it, and a path can hold it.
fn is_plain(name: &str) -> bool {
    check::name("", name).is_ok() && !name.contains('.')
}

impl Reader<'_> {
    fn keep<T>(&mut self, read: Result<T, impl Display>) -> Option<T> {
        read.map_err(|fault| self.faults.push(blame(&self.stage.name, fault.to_string()))).ok()
    }

    fn require(&mut self, holds: bool, mend: impl Display) {
        self.keep(holds.then_some(()).ok_or(mend));
    }

    fn check_keys(&mut self) {
        let (stage, kind) = (self.stage, self.stage.kind);
        self.require(is_plain(&stage.name), "name it with up to 63 letters, digits, '-' and '_'");
        let given = json!(stage);
        // Typed clients send these for what they leave unset.
        let unset = [json!(""), json!(0), json!(false), json!({})];
        for (key, _) in OWN_KEYS.iter().filter(|(_, kinds)| !kinds.contains(&kind)) {
            let is_unset = given.pointer(&format!("/{key}")).is_none_or(|it| unset.contains(it));
            let key = key.replace('/', ".");
            self.require(is_unset, format!("{key} means nothing to the type {kind}; remove it"));
        }
    }

    /// The first of `times` that is set.
    fn time<'t>(
        &mut self,
        key: &str,
        times: impl Iterator<Item = &'t Option<Time>>,
    ) -> Option<Duration> {
        let is_set =
            |time: &&Time| ![Time::Nanoseconds(0), Time::Text(String::new())].contains(time);
        let (shown, read) = match times.flatten().find(is_set)? {
            Time::Text(text) => (format!("{text:?}"), caged_notation::duration(text)),
            Time::Nanoseconds(count @ ..1_000_000) => {
                (count.to_string(), Err("a number is nanoseconds, so give text, as in \"90s\""))
            }
            &Time::Nanoseconds(count) => (count.to_string(), Ok(Duration::from_nanos(count))),
        };
        let within =
            |time| (time <= MAX_TIME).then_some(time).ok_or("give up to 90 days, as in 5m");
        self.keep(read.and_then(within).map_err(|mend| format!("{key} is {shown:.40}; {mend}")))
    }

    fn when(&mut self, condition: &Condition) -> When {
        let can_hold = !condition.on_failure || !self.stage.depends_on.is_empty();
        self.require(can_hold, "condition.on_failure looks at depends_on, which is empty; fill it");
        match (condition.on_success, condition.on_failure) {
            (false, false) => When::Usual,
            (true, false) => When::Success,
            (false, true) => When::Failure,
            (true, true) => When::Always,
        }
    }

    fn work(&mut self, has_timeout: bool) -> Work {
        let config = self.stage.config.clone().unwrap_or_default();
        match self.stage.kind {
            StageType::Command | StageType::Eval => Work::Script(self.script(&config)),
            StageType::AwaitApproval => {
                Work::Approval { message: given(config.message), expires: has_timeout }
            }
            StageType::Gate => Work::Gate(self.gate(&config)),
            StageType::A2a => Work::Delegation(self.delegation(config)),
        }
    }

    fn script(&mut self, config: &StageConfig) -> Script {
        let (stage, defaults) = (self.stage, self.defaults);
        let command = stage.command.clone().unwrap_or_default();
        self.require(!command.trim().is_empty() && !command.contains('\0'), "give it a command");
        let has_threshold = config.threshold.is_some_and(f64::is_finite);
        self.require(has_threshold || stage.kind != StageType::Eval, "give config.threshold");
        let [own, usual] =
            [&stage.sandbox, &defaults.sandbox].map(|it| it.clone().unwrap_or_default());
        Script {
            command,
            threshold: config.threshold,
            clone: stage.clone,
            sandbox: settings::layered(own, usual),
            template: given(stage.template.clone()).or(given(defaults.template.clone())),
            env: stage.env.clone(),
        }
    }

    fn gate(&mut self, config: &StageConfig) -> Gate {
        let StageConfig { trust_above, cost_below, fail_fast, .. } = *config;
        let has_limit = trust_above.is_some() || given(cost_below).is_some();
        self.require(has_limit, "give config.trust_above, config.cost_below or both");
        let is_score = trust_above.is_none_or(|it| it == 0.0 || (1.0..100.0).contains(&it));
        self.require(is_score, "trust goes from 0 to 100; give trust_above from 1 to 99");
        let cost_below = self.keep(check::money("cost_below", cost_below)).flatten();
        Gate { trust_above, cost_below, fail_fast: fail_fast == Some(true) }
    }

    fn delegation(&mut self, config: StageConfig) -> Delegation {
        let is_web =
            |url: &Url| ["http", "https"].contains(&url.scheme()) && !url.authority().contains('@');
        let url = given(config.url).and_then(|text| {
            let url = Url::parse(text.trim()).ok().filter(is_web);
            self.keep(url.ok_or("give config.url as an http(s) address with no password"))
        });
        Delegation { url, message: given(config.message), secret: given(config.secret) }
    }

    fn exchange(&mut self, exchange: Option<&Exchange>, is_input: bool) -> Exchange {
        let exchange = exchange.cloned().unwrap_or_default();
        let is_remote = self.stage.kind == StageType::A2a;
        let count = exchange.artifacts.len() + exchange.state.len();
        self.require(
            count <= MAX_EXCHANGED,
            format!("name up to {MAX_EXCHANGED} inputs or outputs"),
        );
        for (name, path) in &exchange.artifacts {
            self.require(
                !is_remote,
                "another agent takes and gives only state; remove the artifacts",
            );
            self.require(is_plain(name), format!("name the artifact {name:?} as a stage is named"));
            self.require(!path.is_empty(), format!("give the artifact {name} a path, such as ."));
        }
        for (key, place) in &exchange.state {
            self.keep(state::check_key(key));
            let is_variable = place.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
            let (fits, wanted) = match (is_input, is_remote) {
                (true, false) => (is_variable, "a variable's name"),
                (true, true) => (true, "the name that the agent knows it by"),
                (false, false) => (true, "the path of a file"),
                (false, true) => (["text", "data"].contains(&&**place), "`text` or `data`"),
            };
            self.require(fits && !place.is_empty(), format!("give the state {key:?} {wanted}"));
        }
        exchange
    }
}
