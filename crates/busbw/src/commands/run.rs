//! `busbw run`

use std::{env, ffi::OsString, os::unix::process::CommandExt, path::PathBuf, process::Command};

use anyhow::{Context, anyhow};
use busbw_host::{binding, locality};
use busbw_ops::job::record;
use busbw_predict::plan::{Binding, LocalRank, Site};
use busbw_report::{binding as report, json};

use crate::output::{self, Status};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mpirun -np 8 --bind-to none busbw run -- python train.py
  torchrun --nproc-per-node 8 --no-python busbw run --nics -- python train.py
  busbw run --print                        the plan for one rank a GPU
  busbw run --print=slurm -- python train.py
  busbw run --record dumps -- torchrun --nproc-per-node 8 train.py")]
pub struct Args {
    /// Bind nothing; have PyTorch's flight recorder write its dumps below this folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["nics", "print", "sysroot"])]
    record: Option<PathBuf>,
    /// Also keep the rank to its nearest NICs, unless NCCL_IB_HCA is set
    #[arg(long)]
    nics: bool,
    /// Run nothing; show the plan, or how another tool would bind
    #[arg(long, value_name = "FORM", num_args = 0..=1, default_missing_value = "plan")]
    print: Option<Form>,
    /// With --print and no launcher, the ranks on this host [default: one for each GPU]
    #[arg(long, value_name = "N", requires = "print", value_parser = clap::value_parser!(u16).range(1..=1024))]
    ranks: Option<u16>,
    /// Read /sys and /proc below this folder, as in a container
    #[arg(long, value_name = "FOLDER")]
    sysroot: Option<PathBuf>,
    /// The program and its arguments
    #[arg(value_name = "CMD", trailing_var_arg = true, required_unless_present = "print")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    Plan,
    Json,
    Numactl,
    Slurm,
    Openmpi,
}

impl Args {
    pub fn run(self) -> anyhow::Result<Status> {
        // The command may be a launcher, all of whose ranks would inherit one GPU's CPUs.
        if let Some(folder) = &self.record {
            let variables = record::prepare(folder)
                .with_context(|| format!("cannot keep dumps in {}; give another folder", folder.display()))?;
            return Err(self.replace_with(self.command().envs(variables)));
        }
        let root = super::capture::root(self.sysroot.clone())?;
        let machine = locality::read(&root);
        let cores = locality::cores(&root, &binding::allowed_cpus().context("cannot read this process's CPUs")?);
        let environment = |name: &str| env::var(name).ok();
        let site = Site { machine: &machine, cores: &cores, environment: &environment };
        let rank = LocalRank::of(&environment);
        match self.print {
            Some(form) => self.show(form, &site, rank).map(|()| Status::Fine),
            None => Err(self.exec(&site, rank)),
        }
    }

    /// Returns only if the program could not be started.
    fn exec(&self, site: &Site<'_>, rank: Option<LocalRank>) -> anyhow::Error {
        let mut command = self.command();
        match site.bind(rank).map_err(anyhow::Error::from).and_then(apply) {
            Ok(Binding { nics: Some(nics), .. }) if self.nics && env::var_os("NCCL_IB_HCA").is_none() => {
                command.env("NCCL_IB_HCA", nics);
            }
            Ok(Binding { nics: None, .. }) if self.nics => {
                output::warning("no RDMA port is active, so --nics changes nothing")
            }
            Ok(_) => {}
            Err(why) => output::warning(&format!("running unbound: {why:#}")),
        }
        self.replace_with(&mut command)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        command
    }

    fn replace_with(&self, command: &mut Command) -> anyhow::Error {
        anyhow!("cannot run {:?}: {}; check its name and PATH", self.command[0], command.exec())
    }

    fn show(&self, form: Form, site: &Site<'_>, rank: Option<LocalRank>) -> anyhow::Result<()> {
        let bindings = || {
            let count = self.ranks.map_or(site.visible_gpus()?.len(), usize::from);
            let every = (0..count).map(|rank| LocalRank { rank, of: Some(count), is_bound: false });
            let ranks: Vec<_> = rank.filter(|_| self.ranks.is_none()).map_or_else(|| every.collect(), |own| vec![own]);
            ranks.into_iter().map(|rank| site.bind(Some(rank))).collect::<Result<Vec<_>, _>>()
        };
        let bindings = bindings().context("the command would run unbound")?;
        let words: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        let command =
            if words.is_empty() { "CMD".to_owned() } else { shlex::try_join(words.iter().map(|word| &**word))? };
        output::print(&match form {
            Form::Plan => report::table(&bindings, self.nics),
            Form::Json => json::bindings(&bindings),
            Form::Numactl => report::numactl(&bindings, self.nics, &command),
            Form::Slurm => report::slurm(&bindings, &command),
            Form::Openmpi => report::open_mpi(&bindings, self.nics, &command),
        })
    }
}

fn apply(binding: Binding) -> anyhow::Result<Binding> {
    binding::run_on(&binding.cpus).context("the kernel refused the CPUs")?;
    // Containers often forbid the call. Memory then follows the CPUs, which is nearly the same.
    let _ = binding.memory.map(binding::prefer_memory);
    Ok(binding)
}
