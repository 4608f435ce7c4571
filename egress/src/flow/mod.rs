//! One task per flow: judges it, opens the host's socket, relays and reports.

pub mod bypass;
pub mod dial;
mod lookups;
mod outbound;
pub mod refusal;
mod relay;
mod tcp;
mod udp;

pub use self::lookups::{serve_dns_tcp, serve_dns_udp};
pub use self::outbound::connect;
pub use self::tcp::serve_tcp;
pub use self::udp::serve_udp;
use crate::{Context, Denial, Policy};

/// Why a flow did not start, or did not end in order.
pub enum Stop {
    Denied(Denial),
    Failed(std::io::Error),
}

impl From<Denial> for Stop {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

impl From<std::io::Error> for Stop {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error)
    }
}

/// Runs `work` for as long as the policy passes `judge`, now and after each change.
async fn while_allowed<T>(
    context: &Context,
    judge: impl Fn(&Policy) -> Result<(), Denial>,
    work: impl Future<Output = Result<T, Stop>>,
) -> Result<T, Stop> {
    let mut policy = context.policy.clone();
    let revoked = async {
        loop {
            if let Err(denial) = judge(&policy.borrow_and_update()) {
                return denial;
            }
            if policy.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    };
    tokio::select! {
        // The policy goes first, so that nothing is looked up, dialled or relayed against it.
        biased;
        denial = revoked => Err(denial.into()),
        result = work => result,
    }
}
