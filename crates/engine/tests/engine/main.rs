//! Runs the engine between a fake AWS account and fake destinations, on a paused clock.

mod changes;
mod delivery;
mod drops;
mod fakes;
mod history;
mod identity;
mod lineage;
mod nothing_lost;
mod prepared;
mod privacy;
mod retention;
mod runs;
mod versions;
