# mix run -e 'IO.inspect(Tensors.dot([1, 2, 3], [4, 5, 6]))'
# MIX_ENV=prod mix release
defmodule Mix.Tasks.Compile.Torchlink do
  use Mix.Task.Compiler

  # elixir_make sets the same variables, so under it the Makefile needs only the torchlink command.
  def run(_arguments) do
    variables = [
      {"MIX_APP_PATH", Mix.Project.app_path()},
      {"MIX_BUILD_EMBEDDED", System.get_env("MIX_BUILD_EMBEDDED", to_string(Mix.env() == :prod))}
    ]

    case System.cmd("torchlink", ["build", "--kind", "nif", "c_src/tensors.cpp"], env: variables) do
      {_path, 0} -> {:ok, []}
      {_output, status} -> Mix.raise("torchlink exited with status #{status}")
    end
  end
end

defmodule Tensors.MixProject do
  use Mix.Project

  def project do
    [app: :tensors, version: "0.1.0", compilers: [:torchlink | Mix.compilers()]]
  end
end
