"""Reads a chat's questions and commands from a terminal."""

import re
import sys

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import create_output

_COMMANDS = {
    "/clear": "Forget the conversation, but not the system message",
    "/help": "Show this",
    "/exit": "End the chat, as Ctrl-D does",
}
_KEYS = {
    "Alt-Enter": "Start a new line; pasted lines also stay one question",
    "Up, Ctrl-R": "Recall or search this chat's questions",
    "Ctrl-C": "Stop an answer, or drop what is typed",
}


class LineEditor:
    """It draws on stderr, so that stdout holds only answers. Its history stays in memory."""

    def __init__(self) -> None:
        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.newline(copy_margin=False))
        self._session: PromptSession[str] = PromptSession(
            "> ",
            key_bindings=keys,
            completer=WordCompleter(list(_COMMANDS), sentence=True),
            complete_while_typing=False,
            reserve_space_for_menu=0,
            enable_suspend=True,
            output=create_output(sys.stderr, always_prefer_tty=True),
        )
        self.say("Ctrl-C stops an answer; Ctrl-D ends the chat; /help lists the rest.")

    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def read(self) -> str:
        """The next question, "/clear" or "/exit"."""
        while True:
            try:
                text = self._session.prompt().rstrip()
            except KeyboardInterrupt:
                continue
            except EOFError:
                return "/exit"
            word = text.strip().lower()
            if word == "/help":
                self.say("\n".join(f"{k:11} {v}" for k, v in (_COMMANDS | _KEYS).items()))
            elif word in _COMMANDS:
                return word
            elif re.fullmatch(r"/[a-z?]+", word):
                self.say(f"There is no command {word}; there are {', '.join(_COMMANDS)}.")
            elif word:
                return text
