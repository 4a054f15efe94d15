// A server behind the reference SDK's own OAuth router. Each access token works for one tool call.
const modules = process.argv[2];
const sdk = (name) => require(`${modules}/@modelcontextprotocol/sdk/dist/cjs/server/${name}.js`);
const express = require(`${modules}/express`);
const { InvalidGrantError, InvalidTokenError } = sdk("auth/errors");
const address = new URL("http://localhost:8001/mcp");
const clients = new Map();
let [generation, challenge, isSpent] = [0, "", false];
const grant = (resource) => {
  if (resource?.href !== address.href) throw new InvalidGrantError("another resource");
  [generation, isSpent] = [generation + 1, false];
  return { access_token: `access-REALVALUE-${generation}`, refresh_token: `refresh-${generation}`, token_type: "bearer" };
};
const provider = {
  clientsStore: { getClient: (id) => clients.get(id), registerClient: (new_) => clients.set(new_.client_id, new_) && new_ },
  authorize: async (_, { codeChallenge, redirectUri, state, scopes }, response) => {
    challenge = codeChallenge;
    response.redirect(`${redirectUri}?code=${scopes}&state=${state}`);
  },
  challengeForAuthorizationCode: async () => challenge,
  exchangeAuthorizationCode: async (_, code, _verifier, _redirect, resource) => grant(code === "notes" ? resource : null),
  exchangeRefreshToken: async (_, token, _scopes, resource) => grant(token === `refresh-${generation}` ? resource : null),
  verifyAccessToken: async (token) => {
    if (isSpent || token !== `access-REALVALUE-${generation}`) throw new InvalidTokenError("expired");
    return { token, scopes: [], expiresAt: 9e9 };
  },
};
const app = express();
const router = sdk("auth/router");
app.use(router.mcpAuthRouter({ provider, issuerUrl: new URL("/", address), resourceServerUrl: address, scopesSupported: ["notes"] }));
const resourceMetadataUrl = router.getOAuthProtectedResourceMetadataUrl(address);
app.post("/mcp", sdk("auth/middleware/bearerAuth").requireBearerAuth({ verifier: provider, resourceMetadataUrl }), async (request, response) => {
  const server = new (sdk("mcp").McpServer)({ name: "notes", version: "1" });
  server.tool("whoami", async () => {
    isSpent = true;
    return { content: [{ type: "text", text: `call ${generation} by ${request.auth.token}` }] };
  });
  const transport = new (sdk("streamableHttp").StreamableHTTPServerTransport)({});
  await server.connect(transport);
  await transport.handleRequest(request, response);
});
app.listen(8001, "127.0.0.1");
