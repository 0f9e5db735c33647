//! How a connection gains identities: auth requests, SASL and certificates. And what it may do
//! without one.

use rand::RngExt;

use super::connection::{Connection, Phase};
use super::{Common, Frontend, Halt};
use crate::config::Mechanism;
use crate::message::SocketId;
use crate::proto::{
    ErrorCode, Malformed, Put, Request, Zxid, put_error_reply, put_reply, put_reply_with_error,
};
use crate::sasl::{Conversation, LoginFailure, MAX_TOKEN_BYTES, Step, digest_md5};
use crate::state::AuthRefusal;

/// Where a connection stands with SASL.
#[derive(Default)]
pub(super) enum Login {
    #[default]
    Untried,
    Talking(Box<dyn Conversation>),
    /// Another thread is taking a step for the request that has this xid.
    Away(i32),
    /// A connection gets one try, so guessing passwords costs a session each.
    Over,
}

/// A step of a Kerberos login. The caller answers with [`Frontend::on_login_step`].
pub struct LoginJob {
    pub connection: SocketId,
    /// `None` at the first step.
    pub conversation: Option<Box<dyn Conversation>>,
    pub token: Vec<u8>,
}

/// A step, with the conversation that it belongs to.
pub type LoginOutcome = Result<(Box<dyn Conversation>, Step), LoginFailure>;

/// Hands a job to another thread without waiting. Returns whether there was room for it.
pub type LoginDelegate = Box<dyn Fn(LoginJob) -> bool + Send>;

impl Frontend {
    /// The client has shown a trusted certificate. Call before its first bytes are fed in.
    /// `subject` is in the form of RFC 2253.
    pub fn on_certificate(&mut self, id: SocketId, subject: &str) {
        if let Some(connection) = self.connections.get_mut(id) {
            connection.credentials.add_certificate(subject, &self.common.settings.auth);
            self.common.judge(connection);
        }
    }

    pub fn delegate_logins(&mut self, delegate: LoginDelegate) {
        self.common.login_delegate = Some(delegate);
    }

    pub fn on_login_step(&mut self, id: SocketId, outcome: LoginOutcome) {
        if let Some(connection) = self.connections.get_mut(id)
            && let (Login::Away(xid), Phase::Open) = (&connection.login, connection.phase)
        {
            self.common.conclude_step(connection, *xid, outcome);
            self.common.schedule(id, connection);
        }
    }
}

impl Common {
    /// Call after any change to the connection's identities or login.
    pub(super) fn judge(&self, connection: &mut Connection) {
        let required = &self.settings.auth.required_schemes;
        let identities = connection.credentials.identities();
        let is_admitted = required.is_empty()
            || required.iter().any(|scheme| identities.has_scheme(scheme.as_bytes()));
        connection.is_barred = !is_admitted || matches!(connection.login, Login::Away(_));
    }

    /// Takes an auth or SASL request, or any request of a connection that is barred.
    #[cold]
    pub(super) fn authenticate(
        &mut self,
        id: SocketId,
        connection: &mut Connection,
        xid: i32,
        request: Result<Request<'_>, Malformed>,
    ) -> Result<(), Halt> {
        if connection.outstanding > 0 || matches!(connection.login, Login::Away(_)) {
            return Err(Halt::ForReplica);
        }
        match request {
            Ok(Request::Auth { scheme, credentials: secret }) => {
                let (auth, super_digest) =
                    (&self.settings.auth, self.settings.super_digest.as_deref());
                match connection.credentials.authenticate(scheme, secret, auth, super_digest) {
                    Ok(()) => put_reply(&mut connection.output, xid, Zxid::ZERO, |_| {}),
                    Err(AuthRefusal::Failed) => {
                        put_error_reply(
                            &mut connection.output,
                            xid,
                            Zxid::ZERO,
                            ErrorCode::AuthFailed,
                        );
                        connection.phase = Phase::Finishing;
                    }
                    // With no reply, the client goes on to the next server on its list.
                    Err(AuthRefusal::WrongEnsemble) => {
                        return Err(Halt::Refused(
                            "it names an ensemble not in ensembleAuthName".into(),
                        ));
                    }
                }
                self.judge(connection);
            }
            Ok(Request::Sasl { token }) => self.take_token(id, connection, xid, token),
            Ok(_) => {
                put_error_reply(&mut connection.output, xid, Zxid::ZERO, ErrorCode::AuthRequired);
                let schemes = self.settings.auth.required_schemes.join(" or ");
                return Err(Halt::Refused(format!("it has not authenticated by {schemes}")));
            }
            // Requests behind it would run without the identity that they rely on.
            Err(Malformed) => {
                return Err(Halt::Refused("its authentication request is malformed".into()));
            }
        }
        Ok(())
    }

    fn take_token(&mut self, id: SocketId, connection: &mut Connection, xid: i32, token: &[u8]) {
        let Some(mechanism) = &self.settings.auth.mechanism else {
            // What ZooKeeper says when SASL is not configured.
            return put_reply(&mut connection.output, xid, Zxid::ZERO, |out| {
                out.put_nullable(None)
            });
        };
        let conversation = match std::mem::replace(&mut connection.login, Login::Over) {
            _ if token.len() > MAX_TOKEN_BYTES => Err("the token is longer than 64 KiB".into()),
            Login::Untried => Ok(None),
            Login::Talking(conversation) => Ok(Some(conversation)),
            Login::Away(_) | Login::Over => Err("the login is already over".into()),
        };
        let outcome = match (conversation, mechanism) {
            (Err(failure), _) => Err(failure),
            (Ok(conversation), Mechanism::DigestMd5(users)) => {
                let mut conversation = conversation.unwrap_or_else(|| {
                    Box::new(digest_md5::Server::new(users.clone(), self.random.random()))
                });
                conversation.step(token).map(|step| (conversation, step))
            }
            (Ok(conversation), Mechanism::Kerberos(_)) => {
                let job = LoginJob { connection: id, conversation, token: token.to_vec() };
                if self.login_delegate.as_ref().is_some_and(|delegate| delegate(job)) {
                    connection.login = Login::Away(xid);
                    return self.judge(connection);
                }
                // A client takes a failed login as final, and tries again after a mere close.
                connection.phase = Phase::Finishing;
                return self.complain(connection, "too many Kerberos logins are waiting");
            }
        };
        self.conclude_step(connection, xid, outcome);
    }

    fn conclude_step(&mut self, connection: &mut Connection, xid: i32, outcome: LoginOutcome) {
        let auth = self.settings.auth.clone();
        connection.login = Login::Over;
        let (mut token, mut error) = (None, None);
        match outcome {
            Ok((conversation, Step::Challenge(challenge))) => {
                (connection.login, token) = (Login::Talking(conversation), Some(challenge));
            }
            Ok((_, Step::Done { name, last_token })) => {
                let user = auth.naming.id_of(&name);
                tracing::debug!("{} has logged in as {user:?}", connection.address);
                connection.credentials.add_sasl_user(&user, &auth);
                token = last_token;
            }
            Err(failure) if auth.allow_failed_sasl && !auth.requires_sasl() => {
                if self.may_complain() {
                    tracing::warn!("{} stays without a SASL login: {failure}", connection.address);
                }
            }
            Err(failure) => {
                self.complain(connection, &format!("its SASL login failed: {failure}"));
                connection.phase = Phase::Finishing;
                let is_required = auth.requires_sasl();
                error =
                    Some(if is_required { ErrorCode::AuthRequired } else { ErrorCode::AuthFailed });
            }
        }
        let out = connection.writer(&mut self.pool);
        put_reply_with_error(out, xid, Zxid::ZERO, error, |out| out.put_nullable(token.as_deref()));
        self.judge(connection);
    }
}
