//! What a start would make of a configuration and its data, found without changing anything.

use std::path::Path;

use super::cli::read_small_file;
use super::data_dirs::survey;
use super::server::read_secret;
use super::tls::Contexts;
use crate::config::{self, Config, Notice};
use crate::replica::storage::Course;
use crate::zookeeper::Loaded;

#[derive(Default)]
pub struct Rehearsal {
    pub config: Option<Config>,
    pub notices: Vec<Notice>,
    /// Each would stop the start.
    pub refusals: Vec<String>,
    pub course: Option<Course>,
    /// What would be imported.
    pub data: Option<Loaded>,
}

impl Rehearsal {
    /// Goes on past a refusal wherever it can. Opens no port.
    pub fn of(file: &Path, overrides: &[String]) -> Self {
        let mut found = Self::default();
        let Some(parsed) = found.note(config::parse(Some(file), overrides, read_small_file)) else {
            return found;
        };
        let (config::Loaded { config, mut notices }, verdict) = parsed.review(read_small_file);
        found.note(verdict);
        found.note(read_secret(&config));
        notices
            .extend(found.note(Contexts::load(&config)).iter().flat_map(|tls| tls.review(&config)));
        let (course, data) = found.note(survey(&config)).unzip();
        Self { config: Some(config), notices, course, data: data.flatten(), ..found }
    }

    fn note<T>(&mut self, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|error| self.refusals.push(error.to_string())).ok()
    }
}
