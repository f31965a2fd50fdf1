const main = document.getElementById("api");

// Without validatorUrl: null, Swagger UI would send this site's address to its makers.
SwaggerUIBundle({ url: main.dataset.schema, domNode: main, validatorUrl: null });
