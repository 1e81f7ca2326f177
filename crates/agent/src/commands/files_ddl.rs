//! `files-ddl`: the statements that let Athena read an archive.

use athena_agent_destinations::files::ddl;
use itertools::Itertools;

use crate::cli::FilesDdl;
use crate::config::{ArchiveLocation, Invalid, Purpose, Sources};

pub fn statements(flags: &FilesDdl, sources: &Sources) -> Result<String, Invalid> {
    let loaded = sources.load(Purpose::Local)?;
    let archives = loaded.archives()?;
    if archives.is_empty() {
        let cause = "there is no `files` destination: add one with its `url`";
        return Err(loaded.invalid("destinations", cause));
    }
    let chosen = match &flags.destination {
        Some(name) => archives.get(name.as_str()),
        None => archives.values().exactly_one().ok(),
    };
    let location = chosen.ok_or_else(|| {
        let names = archives.keys().join(", ");
        Invalid(format!("choose an archive with `--destination`: {names}"))
    })?;
    let url = match location {
        ArchiveLocation::S3(_) => location.address(),
        ArchiveLocation::Folder(_) => {
            eprintln!(
                "warning: Athena reads only S3: copy the folder there, and change each LOCATION"
            );
            format!("file://{}", location.address())
        }
    };
    Ok(ddl(&url, &flags.database))
}
