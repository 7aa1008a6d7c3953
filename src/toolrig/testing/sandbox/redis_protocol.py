"""Enough of Redis's protocol to name each command, and to see where its answer ends."""

from collections import deque
from collections.abc import Iterator

from toolrig.testing.sandbox.protocols import Framing, Piece, RelayedExchange, Statement


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_SIGNING_IN = _set("AUTH CLIENT HELLO QUIT READONLY SELECT")
#: Their answers are pushed, like the messages that follow.
_LISTENING = _set("PSUBSCRIBE PUNSUBSCRIBE SSUBSCRIBE SUBSCRIBE SUNSUBSCRIBE UNSUBSCRIBE")
#: What a read may do too, to fill a cache or count a call, and scripts, which may do anything.
_UNSURE = _set("EVAL EVALSHA EXPIRE FCALL GETEX INCR PEXPIRE PSETEX SET SETEX SETNX SORT")
_REPEATING = _set(
    "APPEND BLMOVE BLMPOP BLPOP BRPOP BRPOPLPUSH BZMPOP BZPOPMAX BZPOPMIN DECR DECRBY HINCRBY "
    "HINCRBYFLOAT INCR INCRBY INCRBYFLOAT JSON.ARRAPPEND JSON.ARRINSERT JSON.ARRPOP JSON.NUMINCRBY "
    "JSON.STRAPPEND LINSERT LMOVE LMPOP LPOP LPUSH LPUSHX PUBLISH RPOP RPOPLPUSH RPUSH RPUSHX SPOP "
    "SPUBLISH XADD ZINCRBY ZMPOP ZPOPMAX ZPOPMIN"
)
_READING = _set(
    "BITCOUNT BITFIELD_RO BITPOS COMMAND DBSIZE DISCARD DUMP ECHO EVALSHA_RO EVAL_RO EXISTS "
    "EXPIRETIME FCALL_RO FT.AGGREGATE FT.INFO FT.SEARCH FT._LIST GEODIST GEOHASH GEOPOS GEOSEARCH "
    "GET GETBIT GETRANGE HEXISTS HGET HGETALL HKEYS HLEN HMGET HRANDFIELD HSCAN HSTRLEN HTTL HVALS "
    "INFO JSON.ARRLEN JSON.GET JSON.MGET JSON.OBJKEYS JSON.TYPE KEYS LASTSAVE LCS LINDEX LLEN LPOS "
    "LRANGE MEMORY MGET MULTI OBJECT PEXPIRETIME PFCOUNT PING PTTL PUBSUB RANDOMKEY ROLE SCAN "
    "SCARD SCRIPT SDIFF SINTER SINTERCARD SISMEMBER SMEMBERS SMISMEMBER SORT_RO SRANDMEMBER SSCAN "
    "STRLEN SUNION TIME TOUCH TTL TYPE UNWATCH WAIT WATCH XINFO XLEN XPENDING XRANGE XREAD "
    "XREVRANGE ZCARD ZCOUNT ZDIFF ZINTER ZINTERCARD ZLEXCOUNT ZMSCORE ZRANDMEMBER ZRANGE "
    "ZRANGEBYLEX ZRANGEBYSCORE ZRANK ZREVRANGE ZREVRANGEBYLEX ZREVRANGEBYSCORE ZREVRANK ZSCAN "
    "ZSCORE ZUNION"
)
_WRITING = _REPEATING | _set(
    "COPY DEL FLUSHALL FLUSHDB GEOADD GETDEL GETSET HDEL HMSET HSET HSETNX JSON.DEL JSON.SET LREM "
    "LSET LTRIM MOVE MSET MSETNX PERSIST PFADD RENAME RENAMENX RESTORE SADD SETBIT SETRANGE SMOVE "
    "SREM UNLINK XACK XDEL XGROUP XTRIM ZADD ZREM ZREMRANGEBYLEX ZREMRANGEBYRANK ZREMRANGEBYSCORE"
)


def _statement(name: str) -> Statement:
    if name in _READING:
        return Statement(name, "reads")
    return Statement(name, "writes" if name in _WRITING - _UNSURE else "posts", name in _REPEATING)


class _Values:
    """Cuts a stream into whole values, however deeply they are nested."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._read, self._missing = 0, 1

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._data += data
        while (line_end := self._data.find(b"\n", self._read)) >= 0:
            kind, size = self._data[self._read], self._data[self._read + 1 : line_end].strip()
            count, end = int(size) if size.isdigit() else None, line_end + 1
            if count is not None and kind in b"$=!":
                if (end := end + count + 2) > len(self._data):
                    return
            elif count and kind in b"*~>%":
                self._missing += count * (2 if kind in b"%" else 1)
            self._read, self._missing = end, self._missing - 1
            if not self._missing:
                frame = bytes(self._data[:end])
                del self._data[:end]
                self._read, self._missing = 0, 1
                yield frame


class RedisFraming(Framing):
    """Commands that are sent together, as in a pipeline, are one exchange."""

    def __init__(self, upstream: str) -> None:
        super().__init__(upstream)
        self._commands, self._answers = _Values(), _Values()
        #: For each answer to come: its command, the exchange, and whether it ends that.
        self._awaited: deque[tuple[Statement, RelayedExchange, bool]] = deque()
        #: Since MULTI, or None outside it.
        self._queued: list[Statement] | None = None
        self._queues_a_write = False
        self._error = ""

    def from_client(self, data: bytes) -> Iterator[Piece]:
        frames = list(self._commands.feed(data))
        names = [name for name in map(_name, frames) if name and name not in _LISTENING]
        sent = list(map(self._sent, names))
        shown = [each for each in sent if each.name not in _SIGNING_IN]
        exchange = RelayedExchange(self._upstream, shown, b"".join(frames))
        self._awaited += [(each, exchange, at == len(sent)) for at, each in enumerate(sent, 1)]
        yield exchange if shown else exchange.sent

    def _sent(self, name: str) -> Statement:
        if name == "EXEC":
            return Statement(name, "posts" if self._queues_a_write else "reads")
        statement = _statement(name)
        self._queues_a_write = name != "MULTI" and (
            self._queues_a_write or statement.purpose != "reads"
        )
        return statement

    def from_server(self, data: bytes) -> None:
        for frame in self._answers.feed(data):
            if not self._awaited or frame.startswith(b">"):
                continue
            statement, exchange, is_last = self._awaited.popleft()
            ran = self._ran(statement)
            if frame.startswith((b"-", b"!")):
                self._error = f"error {frame.split()[0][1:].decode(errors='replace')}"
            elif not frame.startswith((b"*-1", b"$-1", b"_")):
                exchange.repeatable = [*exchange.repeatable, *(e.name for e in ran if e.repeats)]
            if is_last:
                exchange.answer, self._error = self._error or "ok", ""

    def _ran(self, statement: Statement) -> list[Statement]:
        queued = self._queued
        if statement.name in ("MULTI", "EXEC", "DISCARD"):
            self._queued = [] if statement.name == "MULTI" else None
            return (queued or []) if statement.name == "EXEC" else []
        if queued is None:
            return [statement]
        queued.append(statement)
        return []


def _name(frame: bytes) -> str:
    """A command is a list of texts, or one line of words."""
    words = frame.split(b"\r\n", 3)[2:3] if frame.startswith(b"*") else frame.split()[:1]
    return b"".join(words).decode(errors="replace").upper()
