"""The subcommands of `transnormal2`: their options and what they print."""
