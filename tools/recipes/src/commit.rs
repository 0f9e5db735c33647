//! Two-phase commit.
//!
//! | Node | Kind | Data |
//! |---|---|---|
//! | `participants` | persistent | Their names, one a line |
//! | `participants/NAME` | persistent | None; with no child, the participant has died |
//! | `participants/NAME/…-vote-…` | ephemeral | Empty, `yes` or `no` |
//! | `coordinators` | election | |
//! | `outcome` | persistent | `commit` or `abort`; only ever created, so it cannot change |

use std::collections::BTreeSet;

use zookeeper_client::{CreateMode, Error as ClientError, MultiWriter};

use crate::cache::Cache;
use crate::election::Election;
use crate::error::{At, Error, Result};
use crate::node::{OwnNode, check_size};
use crate::session::{Session, check_name, child, if_present, retry};
use crate::subtree::Subtree;

/// So that a check of every vote fits one request.
const MAX_PARTICIPANTS: usize = 1000;

/// A decision that commits only if every participant votes yes and is live at that moment.
///
/// ```no_run
/// # use zabra_recipes::{Outcome, Session, Transaction, Vote};
/// # async fn prepare() -> Vote { Vote::Yes }
/// # async fn example(session: Session) -> zabra_recipes::Result<()> {
/// let transaction = Transaction::open(&session, "/transfers/42", &["bank-a", "bank-b"]).await?;
///
/// // In each participant:
/// let participant = transaction.enlist("bank-a").await?;
/// let outcome = participant.vote(prepare().await).await?;
///
/// // In any number of coordinators:
/// let outcome = transaction.coordinate("host-1").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Transaction {
    session: Session,
    path: String,
    names: BTreeSet<String>,
}

/// One who has enlisted. Dropping it before the decision aborts the transaction.
pub struct Participant {
    transaction: Transaction,
    ballot: OwnNode,
}

/// A participant's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vote {
    /// It can commit, even after a crash.
    Yes,
    /// It cannot.
    No,
}

/// The decision, which never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every participant must apply its part.
    Commit,
    /// None may.
    Abort,
}

enum Tally {
    Open,
    /// The copy shows a participant without the ballot that was created with it.
    Torn,
    Lost,
    /// The paths of the votes.
    Unanimous(Vec<String>),
}

impl Transaction {
    /// Begins the transaction at `path`, or joins it. All must name the same participants.
    pub async fn open(session: &Session, path: &str, participants: &[&str]) -> Result<Self> {
        if !(1..=MAX_PARTICIPANTS).contains(&participants.len()) {
            return Err(Error::Invalid(format!("name 1 to {MAX_PARTICIPANTS} participants")));
        }
        participants.iter().try_for_each(|name| check_name(name))?;
        let names: BTreeSet<_> = participants.iter().map(ToString::to_string).collect();
        let list: String = names.iter().flat_map(|name| [name, "\n"]).collect();
        check_size(list.as_bytes())?;
        let transaction = Self { session: session.clone(), path: path.into(), names };
        let directory = transaction.participants();
        session.create_once(&directory, list.as_bytes()).await?;
        if session.read_when_created(&directory).await? != list.as_bytes() {
            let remedy = "name the same ones, or use a new path";
            return Err(Error::Invalid(format!("{path:?} has other participants; {remedy}")));
        }
        Ok(transaction)
    }

    /// Enlists a participant, before it prepares. This works once: one that has restarted, or whose
    /// session has expired, calls [`Self::abort`] to learn the outcome.
    pub async fn enlist(&self, name: &str) -> Result<Participant> {
        if !self.names.contains(name) {
            return Err(Error::Invalid(format!("{name:?} is not among the participants")));
        }
        let path = child(&self.participants(), name);
        let options = self.session.options(CreateMode::Persistent);
        let enlist = |writer: &mut MultiWriter| writer.add_create(&path, b"", &options);
        let ballot = OwnNode::create_after(&self.session, &path, "vote-", b"", enlist).await?;
        Ok(Participant { transaction: self.clone(), ballot })
    }

    /// Stands for coordinator, decides if elected, and returns the outcome whoever decides.
    ///
    /// This waits as long as a participant has not enlisted, or lives and has not voted.
    /// To limit that, put a timeout around it and then call [`Self::abort`].
    pub async fn coordinate(&self, id: &str) -> Result<Outcome> {
        let lead = async {
            let election = Election::new(&self.session, &child(&self.path, "coordinators"));
            // A deposed coordinator does no harm: the servers check what it commits.
            let _lease = election.campaign(id).await?;
            self.decide().await
        };
        tokio::select! {
            outcome = self.outcome() => outcome,
            outcome = lead => outcome,
        }
    }

    /// Aborts unless it is too late, and returns the outcome.
    pub async fn abort(&self) -> Result<Outcome> {
        self.session.create_once(&self.outcome_path(), b"abort").await?;
        self.outcome().await
    }

    /// Waits for the decision.
    pub async fn outcome(&self) -> Result<Outcome> {
        let path = self.outcome_path();
        match &self.session.read_when_created(&path).await?[..] {
            b"commit" => Ok(Outcome::Commit),
            b"abort" => Ok(Outcome::Abort),
            _ => Err(Error::Invalid(format!("{path:?} holds neither commit nor abort"))),
        }
    }

    async fn decide(&self) -> Result<Outcome> {
        let mut cache = Cache::open(&self.session, &self.participants()).await?;
        loop {
            match self.tally(cache.reported()).await? {
                Tally::Open => drop(cache.changed().await?),
                Tally::Torn => cache = Cache::open(&self.session, &self.participants()).await?,
                Tally::Lost => return self.abort().await,
                Tally::Unanimous(votes) => return self.commit(&votes).await,
            }
        }
    }

    async fn tally(&self, participants: &Subtree) -> Result<Tally> {
        let mut votes = Vec::new();
        for name in &self.names {
            let path = child(&self.participants(), name);
            match participants.children(&path).next() {
                Some((vote, entry)) if *entry.data == *b"yes" => votes.push(vote.to_string()),
                Some((_, entry)) if !entry.data.is_empty() => return Ok(Tally::Lost),
                None if participants.get(&path).is_some() => {
                    return Ok(if self.has_died(&path).await? { Tally::Lost } else { Tally::Torn });
                }
                _ => {}
            }
        }
        Ok(if votes.len() == self.names.len() { Tally::Unanimous(votes) } else { Tally::Open })
    }

    async fn has_died(&self, participant: &str) -> Result<bool> {
        Ok(self.session.stat(participant).await?.is_some_and(|stat| stat.num_children == 0))
    }

    async fn commit(&self, votes: &[String]) -> Result<Outcome> {
        let (path, options) = (self.outcome_path(), self.session.options(CreateMode::Persistent));
        let attempt = || async {
            let mut writer = self.session.client().new_multi_writer();
            votes.iter().try_for_each(|vote| writer.add_check_version(vote, -1))?;
            writer.add_create(&path, b"commit", &options)?;
            Ok(writer.commit().await?)
        };
        match retry(attempt).await {
            Ok(_) => Ok(Outcome::Commit),
            // A participant has died, or the decision has been made, perhaps by an earlier attempt.
            Err(ClientError::NoNode | ClientError::NodeExists) => self.abort().await,
            Err(cause) => Err(cause).at(&path),
        }
    }

    fn participants(&self) -> String {
        child(&self.path, "participants")
    }

    fn outcome_path(&self) -> String {
        child(&self.path, "outcome")
    }
}

impl Participant {
    /// Votes, and waits for the outcome. After an error a participant that voted yes must stay
    /// prepared until [`Transaction::abort`], with a new session, has told it the outcome.
    pub async fn vote(self, vote: Vote) -> Result<Outcome> {
        let (client, path) = (self.transaction.session.client(), &self.ballot.path);
        let data = if vote == Vote::Yes { "yes" } else { "no" };
        if_present(retry(|| client.set_data(path, data.as_bytes(), None)).await).at(path)?;
        self.transaction.outcome().await
    }
}
