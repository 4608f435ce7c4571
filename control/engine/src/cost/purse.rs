//! Decides whether a call to a model may leave.
//!
//! A call's cost is known only when it is over, so each call that is under way holds its worst
//! case. Another may join them only if the limit would still not be reached should all of them
//! cost that. Its own size does not count. So the calls of a sandbox, or of an account, pass the
//! limit by no more than one of them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use caged_egress::Denial;
use caged_notation::Money;
use tokio::sync::Notify;

use super::{Caps, Level, Limit, OnBudget, Payer, today};
use crate::error::Result;
use crate::record::entry::Entry;
use crate::record::{Log, Record};
use crate::sandbox::Ledger;
use crate::util::{blocking, lock};
use crate::{SandboxInfo, SandboxState, Source};

/// What the calls that are under way may cost, in picos. It is too wide to overflow.
type Held = Mutex<u128>;

/// The calls in this process of one account, or of the sandboxes that share one budget.
#[derive(Default)]
struct Pool {
    held: Held,
    /// Tells waiting calls that one has ended, or that a limit has changed.
    eased: Notify,
}

#[derive(Default)]
pub struct Pools(Mutex<HashMap<(Payer, String), Weak<Pool>>>);

impl Pools {
    fn of(&self, payer: Payer, name: &str) -> Arc<Pool> {
        let (mut pools, key) = (lock(&self.0), (payer, name.to_owned()));
        pools.retain(|_, pool| pool.strong_count() > 0);
        let pool = pools.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        pools.insert(key, Arc::downgrade(&pool));
        pool
    }
}

/// The limits of one boot of a sandbox.
pub struct Purse {
    record: Arc<Record>,
    log: Arc<Log>,
    ledger: Arc<Ledger>,
    pool: Arc<Pool>,
    kin: Arc<Pool>,
    /// What the others who share its budget had spent, when that was last read.
    spent_beside: Mutex<Money>,
    caps: Mutex<Caps>,
    /// The last level that is on the record, for each [`Payer`].
    announced: Mutex<[Level; 2]>,
    /// Tells the sandbox's guard to look.
    pub changed: Notify,
}

/// A call's worst case, until it is dropped.
pub struct Reservation {
    purse: Arc<Purse>,
    worst: Money,
}

enum Answer {
    Go(Reservation),
    Wait,
    Refuse(Limit),
}

impl Purse {
    /// It blocks.
    pub fn open(
        record: &Arc<Record>,
        pools: &Pools,
        log: &Arc<Log>,
        ledger: &Arc<Ledger>,
        caps: Caps,
    ) -> Result<Arc<Self>> {
        let info = ledger.info.borrow().clone();
        let purse = Self {
            record: Arc::clone(record),
            log: Arc::clone(log),
            ledger: Arc::clone(ledger),
            pool: pools.of(Payer::Account, &info.account),
            kin: pools.of(Payer::Sandbox, info.budget_root()),
            spent_beside: Mutex::default(),
            caps: Mutex::new(caps),
            announced: Mutex::default(),
            changed: Notify::new(),
        };
        for limit in purse.limits()? {
            lock(&purse.announced)[limit.payer as usize] = limit.level();
        }
        Ok(Arc::new(purse))
    }

    pub fn has_limit(&self) -> bool {
        self.budget().is_some() || lock(&self.caps).monthly.is_some()
    }

    pub fn budget(&self) -> Option<Limit> {
        let asked = self.ledger.info.borrow().budget;
        let amount = lock(&self.caps).confine(asked)?;
        let spent = self.log.standing().usage.total_cost() + *lock(&self.spent_beside);
        Some(Limit { payer: Payer::Sandbox, amount, spent })
    }

    /// It blocks.
    fn limits(&self) -> Result<Vec<Limit>> {
        let (cap, info) = (lock(&self.caps).monthly, self.ledger.info.borrow().clone());
        let monthly =
            cap.map(|cap| Limit::monthly(&self.record, &info.account, cap)).transpose()?;
        if self.budget().is_some() {
            let spent = self.record.store.spent_beside(info.budget_root(), &info.id)?;
            // Of two readers, the slower must not put an older figure back.
            let mut known = lock(&self.spent_beside);
            *known = spent.max(*known);
        }
        Ok(self.budget().into_iter().chain(monthly).collect())
    }

    /// Has waiting calls look again.
    pub fn ease(&self) {
        self.pool.eased.notify_waiters();
    }

    /// Takes the operator's caps as they are now, and has waiting calls look again. It blocks.
    pub fn refresh(&self, caps: Caps) -> Result<()> {
        *lock(&self.caps) = caps;
        self.ease();
        // What is shown and signed must be what holds.
        let stated = self.ledger.info.borrow().budget;
        let Some(lowered) = self.budget().filter(|it| stated != Some(it.amount)) else {
            return Ok(());
        };
        self.log.set_budget(&lowered);
        self.ledger.update(|info| info.budget = caps.confine(info.budget))
    }

    /// Records each level that has been reached since the last look. Returns a limit that is
    /// exhausted. It blocks.
    pub fn review(&self) -> Result<Option<Limit>> {
        let mut announced = lock(&self.announced);
        let limits = self.limits()?;
        for limit in &limits {
            let before = std::mem::replace(&mut announced[limit.payer as usize], limit.level());
            let levels = [Level::Warning, Level::Critical, Level::Exhausted];
            for level in levels.into_iter().filter(|&it| before < it && it <= limit.level()) {
                self.log.push_unattended(Source::Host, &Entry::budget(limit, level), None);
            }
        }
        Ok(limits.into_iter().find(Limit::is_exhausted))
    }

    /// Whether reaching this limit puts the sandbox to sleep, and does not end it.
    pub fn pauses_at(&self, limit: &Limit) -> bool {
        limit.payer == Payer::Account || self.ledger.info.borrow().on_budget == OnBudget::Pause
    }

    pub async fn reserve(self: &Arc<Self>, worst: Money) -> Result<Reservation, Denial> {
        loop {
            // Before the look, so that no change can fall between the two.
            let eased = self.pool.eased.notified();
            let purse = Arc::clone(self);
            match blocking(move || purse.answer(worst)).await {
                Ok(Answer::Go(reservation)) => return Ok(reservation),
                Ok(Answer::Wait) => eased.await,
                Ok(Answer::Refuse(limit)) => return Err(limit.denial()),
                Err(_) => return Err(Denial::new("budget", "what was spent cannot be read")),
            }
        }
    }

    fn answer(self: Arc<Self>, worst: Money) -> Result<Answer> {
        // A call is charged before it is released, so under these locks none is missed.
        let (mut account, mut own) = (lock(&self.pool.held), lock(&self.kin.held));
        if self.ledger.info.borrow().state == SandboxState::Paused {
            return Ok(Answer::Wait);
        }
        for limit in self.limits()? {
            let held = if limit.payer == Payer::Sandbox { *own } else { *account };
            if limit.is_exhausted() {
                self.changed.notify_one();
                // An agent that is about to sleep should find its call still open when it wakes.
                return Ok(if self.pauses_at(&limit) {
                    Answer::Wait
                } else {
                    Answer::Refuse(limit)
                });
            }
            if limit.after(held.try_into().map_or(Money::MAX, Money::from_picos)).is_exhausted() {
                return Ok(Answer::Wait);
            }
        }
        *account += u128::from(worst.picos());
        *own += u128::from(worst.picos());
        Ok(Answer::Go(Reservation { purse: Arc::clone(&self), worst }))
    }
}

impl Limit {
    /// A sandbox's budget, and what it and all who share that have spent. It blocks.
    pub fn budget(record: &Record, info: &SandboxInfo, amount: Money) -> Result<Self> {
        let beside = record.store.spent_beside(info.budget_root(), &info.id)?;
        Ok(Self { payer: Payer::Sandbox, amount, spent: info.usage.total_cost() + beside })
    }

    /// An account's cap, and what it has spent in this month. It blocks.
    pub fn monthly(record: &Record, account: &str, amount: Money) -> Result<Self> {
        let spent = record.store.spent_since(account, today().first_of_month())?;
        Ok(Self { payer: Payer::Account, amount, spent })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Self { purse, worst } = self;
        for held in [&purse.pool.held, &purse.kin.held] {
            *lock(held) -= u128::from(worst.picos());
        }
        purse.changed.notify_one();
        purse.ease();
    }
}
