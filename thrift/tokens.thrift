/** Token management, restricted to admins. Served at TOKENS_PATH on the HTTP port, as api.thrift describes. */

namespace cpp corona.tokens
namespace go tokens
namespace java corona.tokens
namespace js CoronaTokens
namespace netstd Corona.Tokens
namespace perl Corona.Tokens
namespace php Corona.Tokens
namespace py corona_tokens
namespace rb CoronaTokens

const string TOKENS_PATH = "/thrift/tokens"

struct TokenInfo {
  1: string id
  /** The user name, or a label for an agent token. */
  2: string name
  /** "user", "agent" or "admin". */
  3: string role
  4: string createdBy
  /** Milliseconds since the epoch. */
  5: i64 createdAt
}

struct IssuedToken {
  1: TokenInfo info
  /** Returned only by createToken, because the cluster stores only its hash. */
  2: string token
  /** The managers' addresses for remote clients. */
  3: list<string> addresses
}

service Tokens {
  IssuedToken createToken(1: string name, 2: string role)

  /** Lists the tokens, oldest first. */
  list<TokenInfo> listTokens()

  /** Revoking the id "admin" replaces the token in the managers' data directories. */
  void revokeToken(1: string id)
}
