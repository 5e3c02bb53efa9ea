// Applies the chosen theme. Unlike a module, this runs before the first paint.

document.documentElement.dataset.theme = localStorage.getItem("unonnx.theme") ?? "system";
