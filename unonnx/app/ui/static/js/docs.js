// Starts Swagger UI.

const root = document.documentElement;
const system = matchMedia("(prefers-color-scheme: dark)");

function followTheme() {
  const { theme } = root.dataset;
  root.classList.toggle("dark-mode", theme === "system" ? system.matches : theme === "dark");
}

system.addEventListener("change", followTheme);
followTheme();

window.SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger",
  deepLinking: true,
  // Its badge would come from another site.
  validatorUrl: null,
});
