//! Pulling from a registry.
//!
//! oci-client logs in and fetches blobs. Manifests come through a plain HTTP client, because
//! oci-client would read one of any size into memory.

mod location;
mod login;
mod transport;

use std::io;
use std::time::Duration;

use oci_client::errors::OciDistributionError;
use oci_client::manifest as media;
use oci_client::secrets::RegistryAuth;
use oci_client::{Reference, RegistryOperation};
use reqwest::header::ACCEPT;
use reqwest::{Response, StatusCode};

pub(crate) use self::location::parse as parse_reference;
use self::login::Login;
use self::transport::{Transport, broken, root_cause};
use crate::Error;
use crate::oci::{self, Digest, Manifest, Store, Stream};

/// For a whole request, other than for a blob.
const DEADLINE: Duration = Duration::from_secs(30);

const MANIFEST_TYPES: [&str; 4] = [
    media::OCI_IMAGE_INDEX_MEDIA_TYPE,
    media::OCI_IMAGE_MEDIA_TYPE,
    media::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    media::IMAGE_MANIFEST_MEDIA_TYPE,
];

/// One image's repository, at a registry that has answered.
pub(crate) struct Repository {
    /// As the user wrote it.
    name: String,
    reference: Reference,
    /// The registry's scheme, host and port.
    origin: String,
    login: Login,
    client: oci_client::Client,
    transport: Transport,
}

impl Repository {
    /// Finds the registry of the image called `name`. Only this fails with [`Error::NoRegistry`].
    pub(crate) fn connect(name: &str, mirror: Option<&str>) -> Result<Self, Error> {
        let reference = location::locate(name, mirror)?;
        let failed = |cause| Error::pull(name, &cause);
        let transport = Transport::new(reference.resolve_registry()).map_err(failed)?;
        let (origin, wants_login) =
            transport.greet().map_err(|reason| Error::NoRegistry { name: name.into(), reason })?;
        let client = transport.oci_client(&origin).map_err(failed)?;
        let login = if wants_login {
            Login::find(&reference)
        } else {
            Login::anonymous("it asked for no login")
        };
        Ok(Self { name: name.into(), reference, origin, login, client, transport })
    }

    /// The manifest or the index that the reference names.
    pub(crate) fn top_manifest(&self) -> Result<Manifest, Error> {
        let (name, registry) = (self.name.clone(), self.reference.resolve_registry().to_owned());
        let version = self.reference.digest().or(self.reference.tag()).unwrap_or_default();
        let manifest = self.request_manifest(version).and_then(|response| {
            // For a tag, the registry's own word is all there is to check against.
            let claimed = response.headers().get("docker-content-digest");
            let digest = self.reference.digest().or(claimed.and_then(|value| value.to_str().ok()));
            let digest = digest.map(|digest| Digest::try_from(digest.to_owned())).transpose()?;
            let body = self.transport.body(response);
            match digest {
                Some(digest) => oci::parse("manifest", digest.verify(body)),
                None => oci::parse("manifest", body),
            }
        });
        manifest.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::NoSuchImage { name, registry },
            io::ErrorKind::PermissionDenied => {
                Error::Denied { name, registry, login: self.login.note.clone() }
            }
            _ => Error::pull(&name, &cause),
        })
    }

    fn request_manifest(&self, version: &str) -> io::Result<Response> {
        let url = format!("{}/v2/{}/manifests/{version}", self.origin, self.reference.repository());
        let request = self.transport.get(&url).header(ACCEPT, MANIFEST_TYPES.join(", "));
        let request = match (self.token()?, &self.login.auth) {
            (Some(token), _) => request.bearer_auth(token),
            (None, RegistryAuth::Basic(user, password)) => request.basic_auth(user, Some(password)),
            (None, _) => request,
        };
        let response = self.transport.send(request.timeout(DEADLINE))?;
        let kind = match response.status() {
            StatusCode::OK => return Ok(response),
            StatusCode::NOT_FOUND => io::ErrorKind::NotFound,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => io::ErrorKind::PermissionDenied,
            _ => io::ErrorKind::ConnectionAborted,
        };
        Err(io::Error::new(kind, format!("the registry answered {}", response.status())))
    }

    /// Logs in, also for the blobs. A registry that takes passwords directly gives no token.
    fn token(&self) -> io::Result<Option<String>> {
        let login = self.client.auth(&self.reference, &self.login.auth, RegistryOperation::Pull);
        self.transport.within(DEADLINE, login)?.map_err(|error| match error {
            OciDistributionError::AuthenticationFailure(_) => {
                io::ErrorKind::PermissionDenied.into()
            }
            other => broken(root_cause(&other)),
        })
    }
}

impl Store for Repository {
    fn manifest(&self, digest: &Digest) -> io::Result<Stream<'_>> {
        let response = self.request_manifest(&digest.to_string());
        Ok(Box::new(self.transport.body(response.map_err(|error| broken(error.to_string()))?)))
    }

    fn blob(&self, digest: &Digest) -> io::Result<Stream<'_>> {
        // The bare digest, since a descriptor could send the client to addresses of its choosing.
        let digest = digest.to_string();
        let blob = self.client.pull_blob_stream(&self.reference, digest.as_str());
        let blob = self.transport.within(DEADLINE, blob)?;
        Ok(Box::new(self.transport.read(blob.map_err(|error| broken(root_cause(&error)))?.stream)))
    }
}
