//! SASL's GSSAPI mechanism (RFC 4752), on threads of its own, since the library reads files.

use std::sync::Arc;

use libgssapi::context::{SecurityContext, ServerCtx};
use libgssapi::credential::{Cred, CredUsage};
use libgssapi::error::Error;
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_KRB5_PRINCIPAL, OidSet};

use super::failure::Failure;
use super::mailbox::{Letter, Mailbox};
use super::spawn;
use crate::config::{Config, Kerberos, Mechanism};
use crate::frontend::{LoginJob, LoginOutcome};
use crate::sasl::{Conversation, LoginFailure, Step};

const THREADS: usize = 2;
/// A connection has at most one step waiting. Those that find no room are closed.
const QUEUED_STEPS: usize = 1024;
/// Of the three security layers this offers only "none", which takes no buffer.
const NO_SECURITY_LAYER: [u8; 4] = [1, 0, 0, 0];

/// Tells the library where its files are, and checks the keytab. Call before starting any thread
/// that resolves names.
#[allow(unsafe_code)]
pub(super) fn prepare(config: &Config) -> Result<(), Failure> {
    let Some(Mechanism::Kerberos(kerberos)) = &config.auth.mechanism else { return Ok(()) };
    for (variable, path) in
        [("KRB5_KTNAME", &kerberos.keytab), ("KRB5_CONFIG", &kerberos.krb5_conf)]
    {
        if let Some(path) = path {
            // SAFETY: the only other thread so far copies log lines to standard error. It calls no
            // C function that reads the environment, and Rust's own readers take a lock.
            unsafe { std::env::set_var(variable, path) };
        }
    }
    credentials(kerberos).map(drop).map_err(|error| Failure::Kerberos(reason(error).0))
}

/// Call before the loops get any client.
pub(super) fn start(config: &Config, loops: &[Mailbox]) -> Result<(), Failure> {
    let Some(Mechanism::Kerberos(kerberos)) = &config.auth.mechanism else { return Ok(()) };
    let (queue, jobs) = flume::bounded::<(Mailbox, LoginJob)>(QUEUED_STEPS);
    let kerberos = Arc::new(kerberos.clone());
    for _ in 0..THREADS {
        let (jobs, kerberos) = (jobs.clone(), kerberos.clone());
        spawn("zabra-kerberos", move || {
            for (mailbox, LoginJob { connection, conversation, token }) in jobs {
                let outcome = take_step(&kerberos, conversation, &token);
                mailbox.post(Letter::Errand(Box::new(move |frontend, _| {
                    frontend.on_login_step(connection, outcome)
                })));
            }
        })?;
    }
    for mailbox in loops {
        let (queue, own) = (queue.clone(), mailbox.clone());
        let delegate = Box::new(move |job| queue.try_send((own.clone(), job)).is_ok());
        mailbox.post(Letter::Errand(Box::new(|frontend, _| frontend.delegate_logins(delegate))));
    }
    Ok(())
}

fn take_step(
    kerberos: &Kerberos,
    conversation: Option<Box<dyn Conversation>>,
    token: &[u8],
) -> LoginOutcome {
    let mut conversation = match conversation {
        Some(conversation) => conversation,
        // Each login reads the keytab, so a new key needs no restart.
        None => Box::new(Acceptor {
            context: ServerCtx::new(Some(credentials(kerberos).map_err(reason)?)),
            has_offered: false,
        }),
    };
    conversation.step(token).map(|step| (conversation, step))
}

fn credentials(kerberos: &Kerberos) -> Result<Cred, Error> {
    let name = |principal: &String| Name::new(principal.as_bytes(), Some(GSS_NT_KRB5_PRINCIPAL));
    let name = kerberos.principal.as_ref().map(name).transpose()?;
    Cred::acquire(name.as_ref(), None, CredUsage::Accept, Some(&OidSet::singleton(GSS_MECH_KRB5)?))
}

/// The library's messages run over several lines, and may quote names from a token.
fn reason(error: Error) -> LoginFailure {
    let text = error.to_string();
    let words: Vec<_> = text.split(|c: char| c.is_control()).filter(|s| !s.is_empty()).collect();
    LoginFailure(words.join(" "))
}

struct Acceptor {
    context: ServerCtx,
    /// The security layers have been offered, so the next token is the client's choice.
    has_offered: bool,
}

impl Conversation for Acceptor {
    fn step(&mut self, token: &[u8]) -> Result<Step, LoginFailure> {
        if self.has_offered {
            let choice = self.context.unwrap(token).map_err(reason)?;
            if choice.len() < 4 || choice[0] != NO_SECURITY_LAYER[0] {
                return Err("the client asks for a security layer, and only TLS gives one".into());
            }
            let name = self.context.source_name().and_then(|name| name.display_name());
            let name = String::from_utf8(name.map_err(reason)?.to_vec());
            return Ok(Step::Done {
                name: name.or(Err("the name is not UTF-8"))?,
                last_token: None,
            });
        }
        if !self.context.is_complete() {
            if let Some(reply) = self.context.step(token, None).map_err(reason)? {
                return Ok(Step::Challenge(reply.to_vec()));
            }
        } else if !token.is_empty() {
            return Err("the client goes on with an exchange that is complete".into());
        }
        self.has_offered = true;
        let offer = self.context.wrap(false, &NO_SECURITY_LAYER).map_err(reason)?;
        Ok(Step::Challenge(offer.to_vec()))
    }
}
