name: unonnx
description: Convert an ONNX model to PyTorch or Burn source, and fail unless the two match.
branding:
  icon: check-circle
  color: blue

inputs:
  model:
    description: The ONNX file. External data is found beside it.
    required: true
  out:
    description: The bundle's folder.
    default: bundle
  target:
    description: pytorch or burn.
    default: pytorch
  server:
    description: The URL of an unonnx server. Without one, the runner installs torch and converts.
    default: ""
  api-key:
    description: The key for that server.
    default: ""
  junit:
    description: Write the result to this file as JUnit XML.
    default: ""
  html:
    description: Write the report to this file as one page.
    default: ""
  arguments:
    description: More arguments for `unonnx convert`, one on each line, such as --dim=batch=4.
    default: ""
  python:
    description: Python 3.11 or newer.
    default: python3

outputs:
  verdict:
    description: match, mismatch, inconclusive or not_run. Without a bundle, refused or error.
    value: ${{ steps.convert.outputs.verdict }}
  exit-code:
    description: The exit code of `unonnx convert`.
    value: ${{ steps.convert.outputs.exit-code }}

runs:
  using: composite
  # Inputs reach the shell only as variables. Written into a script, they would be run.
  steps:
    - id: install
      name: Install unonnx
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        SERVER: ${{ inputs.server }}
      run: |
        version=$(cksum <<< "$GITHUB_ACTION_PATH" | cut -d ' ' -f 1)
        venv=$RUNNER_TEMP/unonnx-$version${SERVER:+-client}
        echo "bin=$venv/bin" >> "$GITHUB_OUTPUT"
        if [ -x "$venv/bin/unonnx" ]; then
          exit 0
        fi
        "$PYTHON" -m venv "$venv"
        export PATH=$venv/bin:$PATH PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1
        if [ -n "$SERVER" ]; then
          pip install httpx jinja2 'pydantic>=2.12' rich typer
          pip install --no-deps "$GITHUB_ACTION_PATH"
        else
          # PyPI's torch for Linux brings gigabytes of CUDA.
          if [ "$RUNNER_OS" = Linux ]; then
            pip install torch --index-url https://download.pytorch.org/whl/cpu
          fi
          pip install "$GITHUB_ACTION_PATH"
        fi

    - id: convert
      name: Convert the model
      shell: bash
      env:
        BIN: ${{ steps.install.outputs.bin }}
        MODEL: ${{ inputs.model }}
        OUT: ${{ inputs.out }}
        TARGET: ${{ inputs.target }}
        SERVER: ${{ inputs.server }}
        API_KEY: ${{ inputs.api-key }}
        JUNIT: ${{ inputs.junit }}
        HTML: ${{ inputs.html }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: |
        export UNONNX_API_KEY=${API_KEY:-$UNONNX_API_KEY}
        arguments=("--out=$OUT" "--target=$TARGET" ${SERVER:+"--server=$SERVER"})
        arguments+=(${JUNIT:+"--junit=$JUNIT"} ${HTML:+"--html=$HTML"})
        while read -r line; do
          arguments+=(${line:+"$line"})
        done <<< "$ARGUMENTS"

        # A model's names are printed, and the runner must not take them for commands.
        token=$("$BIN/python" -I -c 'import secrets; print(secrets.token_hex())')
        echo "::stop-commands::$token"
        # The runner signals only this shell, and unonnx has a job to cancel.
        "$BIN/unonnx" convert "${arguments[@]}" -- "$MODEL" 2>&1 &
        trap 'kill $! && wait $!' INT TERM
        code=0
        wait $! || code=$?
        echo "::$token::"

        read_verdict='import json, sys; print(json.load(sys.stdin.buffer)["verdict"])'
        case $code in
          0 | 1 | 4) verdict=$("$BIN/python" -I -c "$read_verdict" < "$OUT/report.json") ;;
          3) verdict=refused ;;
          *) verdict=error ;;
        esac
        printf '%s\n' "verdict=$verdict" "exit-code=$code" >> "$GITHUB_OUTPUT"
        exit "$code"
