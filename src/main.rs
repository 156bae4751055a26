//! The `relcache` program.

fn main() -> std::process::ExitCode {
    relcache::cli::main()
}
