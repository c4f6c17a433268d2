//! `replay`: whether a change to the job file would have mattered.

use std::path::Path;

use anyhow::Result;
use goppi::Job;

use crate::{
    args::View,
    exit::Exit,
    narrate,
    text::{counted, note, one_line, print, print_json},
};

const DIFFERENCES_SHOWN: usize = 5;

pub fn replay(dir: &Path, id: Option<&str>, view: &View) -> Result<Exit> {
    let replayed = goppi::replay(&Job::load_offline(dir)?, view.name.as_deref(), id)?;
    if view.json {
        print_json(&replayed)?;
    } else {
        for difference in replayed.differences.iter().take(DIFFERENCES_SHOWN) {
            let recorded = &difference.recorded;
            print(format!(
                "{}, turn {} (entry {})",
                one_line(&recorded.item),
                recorded.turn,
                recorded.entry.unwrap_or_default()
            ))?;
            print(format!(
                "  recorded  {}\n  today     {}\n",
                narrate::step(recorded, 200),
                narrate::step(&difference.today, 200)
            ))?;
        }
        print(match replayed.differing {
            0 => format!("Every decision is the same in {}.", counted(replayed.items, "item")),
            differing => format!("{differing} of {} would go differently.", counted(replayed.items, "item")),
        })?;
    }
    if replayed.model_input_changed {
        note(
            "note: the skill, the prompt or the tools on offer have changed too; only `goppi eval` shows what the model makes of that",
        );
    }
    Ok(if replayed.differing > 0 { Exit::Failed } else { Exit::Done })
}
