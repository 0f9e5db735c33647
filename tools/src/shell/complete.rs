//! What the Tab key offers: commands, their options, files and the paths of nodes.

use std::time::Duration;

use rustyline::completion::{Completer, FilenameCompleter, Pair, extract_word, unescape};
use rustyline::{Context, Helper, Highlighter, Hinter, Validator};
use tokio::runtime::Handle;
use zabra_recipes::zookeeper_client::Client;

use super::{Shell, paths};

/// The terminal is stuck meanwhile.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Helper, Highlighter, Hinter, Validator)]
pub struct Completion {
    commands: clap::Command,
    client: Client,
    directory: String,
}

impl Completion {
    pub fn new(mut commands: clap::Command, shell: &Shell) -> Self {
        commands.build();
        Self { commands, client: shell.client.clone(), directory: shell.directory.clone() }
    }

    async fn nodes(&self, word: &str) -> Option<Vec<Pair>> {
        let (typed_parent, start) = word.split_at(word.rfind('/').map_or(0, |slash| slash + 1));
        let parent = paths::resolve(&self.directory, &format!("{typed_parent}.")).ok()?;
        let mut names = self.client.list_children(&parent).await.ok()?;
        // A name that would act on the terminal has to be typed.
        names.retain(|name| name.starts_with(start) && name.chars().all(is_printable));
        names.sort_unstable();
        let mut ending = "";
        if let [name] = &names[..] {
            let stat = self.client.check_stat(&paths::child(&parent, name)).await.ok().flatten();
            ending = if stat.is_some_and(|stat| stat.num_children > 0) { "/" } else { " " };
        }
        let pair = |name: String| Pair {
            replacement: escaped(&format!("{typed_parent}{name}")) + ending,
            display: name,
        };
        Some(names.into_iter().map(pair).collect())
    }
}

impl Completer for Completion {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        end: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (start, word) = extract_word(line, end, Some('\\'), |character| character == ' ');
        let before: Vec<_> = line[..start].split_whitespace().collect();
        let candidates = match before[..] {
            [] | ["help"] => among(
                word,
                self.commands.get_subcommands().map(|command| command.get_name().into()),
            ),
            [name, ..] if word.starts_with('-') => {
                let options = self.commands.find_subcommand(name).into_iter();
                let options = options.flat_map(clap::Command::get_arguments);
                among(word, options.filter_map(|option| Some(format!("--{}", option.get_long()?))))
            }
            [.., "-f" | "--file" | "-o" | "--output" | "import"] => {
                return FilenameCompleter::new().complete_path(line, end);
            }
            _ => {
                let word = unescape(word, Some('\\'));
                let nodes = async { tokio::time::timeout(PATIENCE, self.nodes(&word)).await };
                Handle::current().block_on(nodes).ok().flatten().unwrap_or_default()
            }
        };
        Ok((start, candidates))
    }
}

fn among(start: &str, words: impl Iterator<Item = String>) -> Vec<Pair> {
    let fitting = words.filter(|word| word.starts_with(start));
    fitting.map(|word| Pair { replacement: format!("{word} "), display: word }).collect()
}

fn is_printable(character: char) -> bool {
    !crate::output::acts_on_terminal(character)
}

fn escaped(word: &str) -> String {
    let backslash = |character| " '\"\\#".contains(character).then_some('\\');
    word.chars().flat_map(|character| backslash(character).into_iter().chain([character])).collect()
}
