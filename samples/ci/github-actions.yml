# Copy to .github/workflows/, with gate.sh and your recipe.json. Set the repository variable MPCONVERT_WHEEL to the
# URL of the wheel that ./dev package built.
name: Model budget

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  convert:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install mpconvert
        run: pip install "$WHEEL"
        env:
          WHEEL: ${{ vars.MPCONVERT_WHEEL }}
      - name: Convert, and hold the model to its budget
        run: samples/ci/gate.sh samples/ci/recipe.json converted
      - name: Keep the report, also after a miss
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: |
            converted/report.*
            converted/junit.xml
      - name: Keep the model
        uses: actions/upload-artifact@v4
        with:
          name: model
          path: converted/model.onnx*
