//! Each URL, and how its answer becomes a response.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Extension, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::io::ReaderStream;

use super::actions::{Operations, Refusal};
use crate::admin::{COMMANDS, Command, Denial, METRICS_TYPE, Server, authorize};
use crate::config::ServerId;

const STREAMED_BYTES: usize = 1 << 20;
const NO_RESTORE: &str = "restoring one running member would let it serve a different tree from \
                          the others; stop the servers and use `zabractl restore`";

type Shared = State<Arc<Operations>>;

#[derive(Clone)]
pub(super) struct Caller {
    pub address: IpAddr,
    /// Its subject.
    pub certificate: Option<String>,
}

#[derive(Deserialize)]
struct Arguments {
    streaming: Option<bool>,
    #[serde(rename = "traceMask")]
    trace_mask: Option<String>,
    to: Option<u32>,
    millis: Option<u64>,
}

pub(super) fn monitoring(operations: Arc<Operations>) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/live", get(live))
        .route("/ready", get(ready))
        .with_state(operations)
}

pub(super) fn all(operations: Arc<Operations>) -> Router {
    let base = operations.inspector.config.http.command_url.clone();
    let link =
        |Command { name, .. }: &Command| format!("<a href=\"{base}/{name}\">{name}</a><br>\n");
    let index = Html(COMMANDS.iter().map(link).collect::<String>());
    Router::new()
        .route("/", get(Redirect::temporary(&base)))
        .route(&base, get(index.clone()))
        .route(&format!("{base}/"), get(index))
        .route(&format!("{base}/{{name}}"), get(command).post(command))
        .with_state(operations.clone())
        .merge(monitoring(operations))
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1 + "\n").into_response()
    }
}

async fn metrics(State(operations): Shared) -> Result<impl IntoResponse, Refusal> {
    let page = operations
        .inspect(|server| Some(server.reporter.metrics(&server.status()?, server.resources())));
    Ok(([(CONTENT_TYPE, METRICS_TYPE)], page.await?.ok_or_else(Refusal::stuck)?))
}

async fn live(State(operations): Shared) -> Result<&'static str, Refusal> {
    operations.ask_each(|_| ()).await.map(|_| "live\n")
}

async fn ready(State(operations): Shared) -> Result<&'static str, Refusal> {
    match operations.serving_leader().await? {
        Some(_) => Ok("ready\n"),
        None => Err(Refusal::unavailable("this server has no quorum, or is catching up")),
    }
}

async fn command(
    State(operations): Shared,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(arguments): Query<Arguments>,
    method: Method,
    headers: HeaderMap,
) -> Response {
    let Some(command) = Command::find(&name) else {
        return refuse(&name, Refusal(StatusCode::OK, format!("Unknown command: {name}")));
    };
    if let Err(denial) = admit(&operations, command, &headers, &caller) {
        let status = match denial {
            Denial::Unidentified => StatusCode::UNAUTHORIZED,
            Denial::Unprivileged => StatusCode::FORBIDDEN,
        };
        let refusal = refuse(command.name, Refusal(status, denial.to_string()));
        return ([(WWW_AUTHENTICATE, "digest")], refusal).into_response();
    }
    let outcome = run(&operations, command.name, &method, arguments, caller.address).await;
    outcome.unwrap_or_else(|refusal| refuse(command.name, refusal))
}

fn admit(
    operations: &Operations,
    command: &Command,
    headers: &HeaderMap,
    caller: &Caller,
) -> Result<(), Denial> {
    let server = &operations.inspector;
    if !server.reporter.needs_operator(command) {
        return Ok(());
    }
    let header = headers.get(AUTHORIZATION).map(|value| value.as_bytes());
    authorize(
        &server.config,
        &server.exchange.read(),
        header,
        caller.address,
        caller.certificate.as_deref(),
    )
}

async fn run(
    operations: &Operations,
    name: &'static str,
    method: &Method,
    arguments: Arguments,
    caller: IpAddr,
) -> Result<Response, Refusal> {
    match name {
        "activity" => {
            let period = Duration::from_millis(arguments.millis.unwrap_or(1000));
            Ok(reply(name, json!(operations.activity(period).await?)))
        }
        "restore" => Err(Refusal(StatusCode::NOT_IMPLEMENTED, NO_RESTORE.into())),
        "snapshot" => {
            tracing::info!("{caller} asks for a snapshot");
            let (zxid, file, size) = operations.snapshot().await?;
            let facts = [("last_zxid", zxid.to_string()), ("snapshot_size", size.to_string())];
            if arguments.streaming == Some(false) {
                let fields = json!({ "last_zxid": zxid.to_string(), "snapshot_size": size });
                return Ok((facts, reply(name, fields)).into_response());
            }
            let kind = "application/octet-stream".to_owned();
            let body = Body::from_stream(ReaderStream::with_capacity(file, STREAMED_BYTES));
            let content = [(CONTENT_TYPE, kind), (CONTENT_LENGTH, size.to_string())];
            Ok((facts, content, body).into_response())
        }
        "transfer_leader" if method != Method::POST => {
            Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "use POST for this command".into()))
        }
        "transfer_leader" => {
            tracing::info!("{caller} asks for another leader");
            let leader = operations.transfer_leader(arguments.to.map(ServerId)).await?;
            Ok(reply(name, json!({ "leader_id": leader.0 })))
        }
        _ => {
            let answer = operations.inspect(move |server| {
                let fields = server.reporter.command(server, name, arguments.trace_mask.as_deref());
                fields.map(|fields| reply(name, fields))
            });
            // ZooKeeper reports these errors only in the body.
            answer.await?.map_err(|error| Refusal(StatusCode::OK, error))
        }
    }
}

fn reply(name: &str, mut fields: Value) -> Response {
    fields["command"] = name.into();
    fields["error"] = fields["error"].take();
    ([(CONTENT_TYPE, "application/json")], format!("{fields:#}\n")).into_response()
}

fn refuse(name: &str, Refusal(status, error): Refusal) -> Response {
    (status, reply(name, json!({ "error": error }))).into_response()
}
