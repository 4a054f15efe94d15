//! The debug log on stderr, which `-v` and `BLINDADO_LOG` turn on.
//!
//! People paste it into bug reports. So an event may name paths, programs and variables, but never
//! holds a file's content, a variable's value or a command's arguments.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, time};
use tracing_subscriber::layer::SubscriberExt;

use crate::base::text;

const VARIABLE: &str = "BLINDADO_LOG";

/// `verbosity` is the number of `-v` flags, which take precedence over the variable.
pub fn start(verbosity: u8) {
    let wanted = match verbosity {
        0 => from_environment(),
        1 => Some(Targets::new().with_default(LevelFilter::DEBUG)),
        _ => Some(Targets::new().with_default(LevelFilter::TRACE)),
    };
    if let Some(wanted) = wanted {
        let lines = fmt::layer().with_timer(time::uptime()).with_writer(|| Line);
        let subscriber = tracing_subscriber::registry().with(lines).with(wanted);
        tracing::subscriber::set_global_default(subscriber).expect("the log is started once");
    }
}

/// A bad value only warns: the variable is inherited, and must not make a hook or a run fail.
fn from_environment() -> Option<Targets> {
    let value = std::env::var_os(VARIABLE).filter(|value| !value.is_empty())?;
    // `Targets` takes any unknown word for a module's name, so a mistyped level would be silent.
    let is_ours = |wanted: &Targets| {
        let mut modules = wanted.iter().map(|(module, _)| module);
        modules.all(|module| module.starts_with("blindado"))
    };
    let wanted = value.to_string_lossy().parse().ok().filter(is_ours);
    if wanted.is_none() {
        text::warn(format!(
            "{VARIABLE} is ignored: it takes a level such as `debug`, or `blindado::MODULE=LEVEL`"
        ));
    }
    wanted
}

/// Takes one formatted event for each write. [`text::say`] escapes its control characters, and ends
/// the line properly on a terminal in raw mode.
struct Line;

impl Write for Line {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        text::say(String::from_utf8_lossy(event).trim());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
