//! The servers by name, and what they are opened with.

use std::{collections::BTreeMap, fmt, path::PathBuf, str::FromStr};

use crate::{Error, Server, notes, orders, travel, weather};

/// One of the servers that come with goppi.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    /// Current weather and forecasts from Open-Meteo.
    Weather,
    /// A small shop with orders and refunds.
    Orders,
    /// A notebook, a clock and an adder.
    Notes,
    /// Travel products from a data folder.
    Travel,
}

impl Builtin {
    /// Every server, in the order in which they are listed to people.
    pub const ALL: [Builtin; 4] = [Self::Weather, Self::Orders, Self::Notes, Self::Travel];

    /// The name used in job files and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Weather => "weather",
            Self::Orders => "orders",
            Self::Notes => "notes",
            Self::Travel => "travel",
        }
    }

    /// Checks the settings and readies the server. Uses no network and needs no runtime.
    pub fn open(self, settings: &Settings) -> Result<Server, Error> {
        let tools = match self {
            Self::Weather => weather::open(settings),
            Self::Orders => orders::open(settings),
            Self::Notes => notes::open(settings),
            Self::Travel => travel::open(settings),
        };
        Ok(Server::new(self, tools?))
    }
}

impl fmt::Display for Builtin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Builtin {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|server| server.name() == name).ok_or_else(|| Error::UnknownServer(name.into()))
    }
}

/// What a server is opened with.
#[derive(Clone, Default)]
pub struct Settings {
    /// Where the server keeps its state. Created if missing.
    pub data_dir: PathBuf,
    /// Where relative paths in `vars` start.
    pub base_dir: PathBuf,
    /// The server's variables, such as `ORDERS_FILE`. None is taken from the process environment.
    pub vars: BTreeMap<String, String>,
}

impl Settings {
    /// A blank variable counts as unset, since that is what `${VAR:-}` gives.
    pub(crate) fn var(&self, name: &str) -> Option<&str> {
        self.vars.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub(crate) fn path(&self, name: &str) -> Option<PathBuf> {
        self.var(name).map(|path| self.base_dir.join(path))
    }
}

/// Leaves out the variables' values, which may be keys.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("data_dir", &self.data_dir)
            .field("base_dir", &self.base_dir)
            .field("vars", &self.vars.keys())
            .finish()
    }
}
