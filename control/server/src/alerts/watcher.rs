//! Applies the rules to the record, once a second.
//!
//! One query lists the sessions that are open or have just closed, with their totals. Only those
//! that have changed are read, and of those only the rare kinds of event. So nothing is added to an
//! event's way into the record, and no session is too short, whichever process runs it.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use caged::Session;
use caged_common::clock::millis;

use super::anomaly::Baselines;
use super::rules::{PERCENT, Rules};
use super::session::Watch;
use super::{Finding, Result, Scene, budget};
use crate::app::App;

const PERIOD: Duration = Duration::from_secs(1);

/// A session's end is stored some time after it is dated.
const SLACK: Duration = Duration::from_mins(1);

/// How often a month's spending is added up, for an account with a threshold of its own.
const MONTHLY_PERIOD: Duration = Duration::from_secs(10);

pub struct Watcher<'a> {
    app: &'a App,
    /// Every session that ended before this has been judged.
    judged_until: SystemTime,
    watches: HashMap<String, Watch>,
    baselines: Baselines,
    /// The accounts that have spent something since their month was added up, and when that was.
    spenders: HashSet<String>,
    added_up: Option<Instant>,
}

impl<'a> Watcher<'a> {
    pub fn new(app: &'a App) -> Self {
        let stored = app.alerts.judged_until().unwrap_or_default();
        Self {
            app,
            judged_until: UNIX_EPOCH + Duration::from_millis(stored.unsigned_abs()),
            watches: HashMap::new(),
            baselines: Baselines::default(),
            spenders: HashSet::new(),
            added_up: None,
        }
    }

    pub async fn run(mut self) -> Infallible {
        loop {
            if let Err(error) = self.round().await {
                tracing::error!(%error, "cannot apply the alert rules");
            }
            tokio::time::sleep(PERIOD).await;
        }
    }

    async fn round(&mut self) -> Result<()> {
        let mut until = SystemTime::now() - SLACK;
        let sessions = self.app.engine.sessions_since(self.judged_until).await?;
        let listed: HashSet<_> = sessions.iter().map(|session| &session.id).collect();
        let mut is_worth_storing = false;
        self.watches.retain(|id, _| {
            is_worth_storing |= !listed.contains(id);
            listed.contains(id)
        });

        let mut rules = HashMap::new();
        for session in &sessions {
            let is_judged = self.judge(session, &mut rules).await.unwrap_or_else(|error| {
                tracing::error!(session = session.id, %error, "cannot apply the alert rules");
                // What was read is lost with it, so it starts over.
                self.watches.remove(&session.id);
                // Trying again would not mend an altered record, or bring a deleted one back.
                use caged::Error::{NotFound, Tampered};
                matches!(error, crate::Error::Engine(Tampered(_) | NotFound(_)))
            });
            if let Some(end) = session.ended_at.filter(|_| !is_judged) {
                until = until.min(end);
            }
        }
        self.judged_until = until;
        // Only when a session has dropped out, so that an idle server writes nothing.
        if is_worth_storing {
            let time = until.duration_since(UNIX_EPOCH).unwrap_or_default();
            self.app.alerts.set_judged_until(millis(time))?;
        }
        self.judge_months().await
    }

    /// Returns whether all of it has been read.
    async fn judge(
        &mut self,
        session: &Session,
        known: &mut HashMap<String, Rules>,
    ) -> Result<bool> {
        let app = self.app;
        let watch = match self.watches.entry(session.id.clone()) {
            Entry::Occupied(watch) => watch.into_mut(),
            Entry::Vacant(place) => {
                place.insert(Watch::new(app.engine.sandbox_info(&session.sandbox_id).await?))
            }
        };
        let rules = match known.entry(watch.account.clone()) {
            Entry::Occupied(rules) => rules.into_mut(),
            Entry::Vacant(place) => place.insert(app.alerts.rules(&watch.account)?),
        };
        let mut findings = watch.look(&app.engine, session, rules).await?;
        if watch.note_cost(session) {
            findings.extend(self.baselines.judge(&app.engine, watch, session, rules).await?);
            if let Some(percent) = budget::own_threshold(rules) {
                findings
                    .extend(budget::of_sandbox(app, watch, &session.sandbox_id, percent).await?);
                self.spenders.insert(watch.account.clone());
            }
        }
        if session.ended_at.is_some() && watch.note_end() {
            self.baselines.note_end(&watch.account, session);
        }
        for finding in findings {
            let Watch { account, member, .. } = &*watch;
            let scene = Scene { member, sandbox: &session.sandbox_id, session: &session.id };
            raise(app, account, Some(scene), rules, &finding)?;
        }
        Ok(watch.has_read(session))
    }

    async fn judge_months(&mut self) -> Result<()> {
        if self.spenders.is_empty() || self.added_up.is_some_and(|at| at.elapsed() < MONTHLY_PERIOD)
        {
            return Ok(());
        }
        self.added_up = Some(Instant::now());
        for account in std::mem::take(&mut self.spenders) {
            let rules = self.app.alerts.rules(&account)?;
            let Some(percent) = rules.number(&PERCENT) else { continue };
            if let Some(finding) = budget::of_month(&self.app.engine, &account, percent).await? {
                raise(self.app, &account, None, &rules, &finding)?;
            }
        }
        Ok(())
    }
}

fn raise(
    app: &App,
    account: &str,
    scene: Option<Scene<'_>>,
    rules: &Rules,
    finding: &Finding,
) -> Result<()> {
    let scene = scene.filter(|_| !finding.is_about_account);
    app.alerts.raise(&app.notifier, (account, scene), &rules.get(finding.kind), finding)
}
