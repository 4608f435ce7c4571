//! Accounts, keys and logging in.

use crate::messages;

messages! {
    /// The caller's account.
    pub struct Account {
        /// The account.
        pub id: String,
        /// Its name.
        pub name: String,
        /// Its plan: `free`, `pro`, `team` or `unlimited`.
        pub tier: String,
        /// The caller.
        pub member_id: String,
        /// What the caller goes by: an email address or a name.
        pub email: String,
        /// Always false, as the server verifies no address.
        pub email_verified: bool,
        /// `owner` or `member`.
        pub role: String,
        /// When the account was made.
        pub created_at: String,
    }

    /// A key, without its secret.
    pub struct ApiKey {
        /// Its id.
        pub id: String,
        /// What it is for.
        pub name: String,
        /// How the secret starts.
        pub prefix: String,
        /// `full`, `sandbox` (all but keys, secrets and the server itself) or `read_only`.
        pub scope: String,
        /// Whose it is.
        pub member_id: String,
        /// When it was made.
        pub created_at: String,
        /// When it was last used, to the minute.
        pub last_used: Option<String>,
        /// Null, as a key lasts until it is revoked.
        pub expires_at: Option<String>,
    }

    /// A new key for the caller.
    pub struct CreateKey {
        /// What it is for.
        pub name: String,
        /// `full` (the default), `sandbox` or `read_only`.
        pub scope: Option<String>,
    }

    /// A key that was just made.
    pub struct CreatedKey {
        /// The secret, which is never shown again.
        pub key: String,
        /// The rest.
        pub info: ApiKey,
    }

    /// A login that waits for approval.
    pub struct DeviceCode {
        /// The secret to poll with.
        pub device_code: String,
        /// What a person approves.
        pub user_code: String,
        /// A page that says how.
        pub verification_url: String,
        /// Seconds until it lapses.
        pub expires_in: u64,
        /// Seconds between polls.
        pub interval: u64,
    }

    /// Asks whether a login was approved.
    pub struct DevicePoll {
        /// Its secret.
        pub device_code: String,
    }

    /// An approved login.
    pub struct DeviceToken {
        /// A new key.
        pub access_token: String,
        /// `Bearer`.
        pub token_type: String,
        /// Its account.
        pub account_id: String,
        /// What its member goes by.
        pub email: String,
    }

    /// A login that is not approved.
    pub struct DeviceError {
        /// `authorization_pending`, `access_denied` or `expired_token`.
        pub error: String,
        /// The same for people.
        pub error_description: String,
    }

    /// Gives a waiting login a key of the caller's.
    pub struct DeviceApproval {
        /// The code that the login shows.
        pub user_code: String,
        /// The key's scope. The default is `full`.
        pub scope: Option<String>,
    }

    /// Signs one browser in.
    pub struct BrowserLink {
        /// The secret. The dashboard takes it at `/#/sign-in/TICKET`.
        pub ticket: String,
        /// Seconds until it lapses.
        pub expires_in: u64,
    }

    /// What a browser signs in with: one of the two.
    pub struct BrowserSignIn {
        /// A link's ticket.
        pub ticket: Option<String>,
        /// A key, other than an agent's.
        pub key: Option<String>,
    }

    /// The half of a login that is not its cookie.
    pub struct BrowserProof {
        /// The secret, to send as `X-Caged-Proof`.
        pub proof: String,
    }

    /// A browser that is signed in.
    pub struct BrowserLogin {
        /// Its id.
        pub id: String,
        /// Whose it is.
        pub member_id: String,
        /// What the browser called itself.
        pub user_agent: String,
        /// The address that it signed in from.
        pub ip: String,
        /// When it did.
        pub created_at: String,
        /// When it was last used, to the minute.
        pub last_active_at: String,
        /// When it ends.
        pub expires_at: String,
        /// Whether it made this request.
        pub current: bool,
    }

    /// Stands in for a key in one WebSocket's address.
    pub struct SocketTicket {
        /// The secret.
        pub ticket: String,
        /// Seconds until it lapses.
        pub expires_in: u64,
        /// When that is.
        pub expires_at: String,
    }

    /// The plan that the operator assigned.
    pub struct Subscription {
        /// The plan.
        pub tier: String,
        /// `active`.
        pub status: String,
        /// The account.
        pub customer_id: String,
        /// False.
        pub cancel_at_period_end: bool,
    }
}
