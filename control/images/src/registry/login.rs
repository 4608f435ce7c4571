//! What `docker login` stored for a registry.

use docker_credential::{CredentialRetrievalError as Failure, DockerCredential};
use oci_client::Reference;
use oci_client::secrets::RegistryAuth;

use super::location;

pub(super) struct Login {
    pub(super) auth: RegistryAuth,
    /// What to tell the user if the registry refuses.
    pub(super) note: String,
}

impl Login {
    pub(super) fn anonymous(note: impl Into<String>) -> Self {
        Self { auth: RegistryAuth::Anonymous, note: note.into() }
    }

    /// A fault in Docker's config must not stop the pull of a public image, so it is only noted.
    pub(super) fn find(reference: &Reference) -> Self {
        let host = reference.resolve_registry();
        // Docker files its default registry under the address of an API that is long gone.
        let is_default = location::is_in_default_registry(reference);
        let key = if is_default { format!("https://{host}/v1/") } else { host.into() };
        match docker_credential::get_credential(&key) {
            Ok(DockerCredential::UsernamePassword(user, password)) => Self {
                note: format!("Docker's config logs in as {user:?}"),
                auth: RegistryAuth::Basic(user, password),
            },
            Ok(DockerCredential::IdentityToken(_)) => {
                Self::anonymous("Docker's config has an identity token, but a password is needed")
            }
            Err(Failure::NoCredentialConfigured) => {
                Self::anonymous("Docker's config has no login for it")
            }
            Err(Failure::ConfigNotFound | Failure::ConfigReadError) => {
                Self::anonymous("Docker's config.json is missing or malformed")
            }
            // What it printed may hold a secret.
            Err(Failure::HelperFailure { helper, .. }) => {
                Self::anonymous(format!("{helper} gave no login for it"))
            }
            Err(other) => Self::anonymous(format!("Docker's config failed: {other}")),
        }
    }
}
