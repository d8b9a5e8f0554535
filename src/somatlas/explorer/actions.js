// What the explorer does. Each function gets the models that page.py shares with it.

function show_layer({neurons, mapper, colorbar, legend, scales}, chooser) {
  const scale = scales[chooser.value]
  neurons.data = {...neurons.data, shown: neurons.data[`v${chooser.value}`]}
  mapper.setv(scale.mapper)
  legend.text = scale.legend
  colorbar.visible = !scale.legend
}

function show_selection({neurons, rows, selection, status, bars, download, features, most_bars}) {
  const {data, selected: {indices}} = neurons
  const total = (term) => Array.from(indices).reduce((sum, neuron) => sum + term(neuron), 0)
  const differences = features.map((name, j) => {
    const counts = data[`n${j}`] ?? data.hits
    return {name, z: total((k) => counts[k] * data[`z${j}`][k]) / total((k) => counts[k])}
  })
  const top = differences
    .filter(({z}) => isFinite(z))
    .sort((a, b) => Math.abs(b.z) - Math.abs(a.z))
    .slice(0, most_bars)
  bars.data = {
    name: top.map(({name}) => name),
    y: top.map((_, place) => place),
    z: top.map(({z}) => z),
    color: top.map(({z}) => (z > 0 ? "#D55E00" : "#0072B2")),
  }
  const chosen = new Set(indices)
  const found = Array.from(rows.data.c1 ?? []).flatMap((neuron, i) => (chosen.has(neuron) ? [i] : []))
  selection.indices = found
  download.disabled = found.length == 0
  const hits = total((k) => data.hits[k])
  const sampled = rows.data.c1 && found.length < hits ? `, ${found.length} of them in the table` : ""
  status.text = `Selected neurons: <b>${chosen.size}</b>. Their rows: <b>${hits}</b>${sampled}.`
}

function download_rows({rows, selection, headers}) {
  const cell = (value) => {
    if (typeof value == "number") return isNaN(value) ? "" : String(value)
    // The apostrophe keeps a spreadsheet from running text as a formula.
    const formula = /^\s*[=+\-@]./s.test(value) && isNaN(Number(value))
    return `"${formula ? "'" : ""}${value.replaceAll('"', '""')}"`
  }
  const lines = selection.indices.map((i) => headers.map((_, j) => rows.data[`c${j}`][i]))
  const text = [headers, ...lines].map((line) => line.map(cell).join(",") + "\n").join("")
  const link = document.createElement("a")
  link.href = URL.createObjectURL(new Blob([text], {type: "text/csv;charset=utf-8"}))
  link.download = "selected-rows.csv"
  link.click()
  URL.revokeObjectURL(link.href)
}
