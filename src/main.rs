fn main() -> std::process::ExitCode {
    rdi_operator::cli::main()
}
