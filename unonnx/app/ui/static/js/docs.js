// Starts Swagger UI, whose validator badge would otherwise come from another site.

window.SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger",
  deepLinking: true,
  validatorUrl: null,
});
