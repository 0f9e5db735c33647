//! Why a recipe fails.

use zookeeper_client::Error as ClientError;

/// What every recipe returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A lost connection is not among these: the recipes wait for the next one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No session could be opened.
    #[error("cannot connect: {0}")]
    Connect(ClientError),
    /// The session's ephemeral nodes are gone, or soon will be. See [`crate::Session::renewed`].
    #[error("the session has expired; try again with a new one")]
    SessionExpired,
    /// The server, or the client library, refused a request.
    #[error("{path:?}: {cause}{}", remedy(cause))]
    Refused {
        /// What the request was about.
        path: String,
        /// The refusal.
        cause: ClientError,
    },
    /// Someone else deleted a node that the caller was waiting with.
    #[error("another client deleted {0:?}; try again")]
    Removed(String),
    /// An argument, or what is stored at a path, does not fit the recipe.
    #[error("{0}")]
    Invalid(String),
}

fn remedy(cause: &ClientError) -> &'static str {
    match cause {
        ClientError::NoAuth => "; authenticate as a user whom the ACL allows",
        ClientError::BadArguments(_) => "; a path looks like /app/name",
        ClientError::NoChildrenForEphemerals => "; choose a path that is not ephemeral",
        _ => "",
    }
}

/// Adds the path to a client's error.
pub(crate) trait At<T> {
    fn at(self, path: &str) -> Result<T>;
}

impl<T> At<T> for Result<T, ClientError> {
    fn at(self, path: &str) -> Result<T> {
        self.map_err(|cause| match cause {
            ClientError::SessionExpired => Error::SessionExpired,
            cause => Error::Refused { path: path.into(), cause },
        })
    }
}
