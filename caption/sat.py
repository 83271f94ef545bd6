"""Show, Attend and Tell (Xu et al. 2015), with soft attention."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.captioner import Captioner, CaptionSettings, Reading, State, shifted
from mirrorlab.corpus.batches import Text
from mirrorlab.shared_encoders.frozen import Borrowed
from mirrorlab.shared_encoders.trunks import ImageFeatures


class ShowAttendTell(Captioner):
    def __init__(self, settings: CaptionSettings, probe: ImageFeatures, embedding: nn.Embedding, sentence: int) -> None:
        super().__init__()
        width, hidden = settings.width, settings.hidden
        self.embedding = Borrowed(embedding)
        self.to_word = nn.Sequential(nn.LayerNorm(embedding.embedding_dim), nn.Linear(embedding.embedding_dim, width))
        self.to_region = nn.Sequential(nn.Linear(probe.regions.shape[-1], width), nn.ReLU())
        self.to_memory = nn.Linear(width, 2 * hidden)
        self.to_sentence = nn.Linear(hidden, sentence)
        self.key, self.query = nn.Linear(width, width // 2), nn.Linear(hidden, width // 2, bias=False)
        self.energy, self.gate = nn.Linear(width // 2, 1, bias=False), nn.Linear(hidden, 1)
        self.cell = nn.LSTMCell(2 * width, hidden)
        self.deep = nn.Linear(hidden + width, width)
        self.output = nn.Linear(width, embedding.num_embeddings)
        self.dropout, self.word_dropout = nn.Dropout(settings.dropout), settings.word_dropout

    def start(self, image: ImageFeatures) -> State:
        regions = self.to_region(image.regions)  # [B, R, width]
        memory = self.to_memory(regions.mean(dim=1)).tanh().chunk(2, dim=-1)
        return State((regions, self.key(regions)), memory)

    def _advance(self, state: State, word: Tensor) -> tuple[State, Tensor, Tensor]:
        (regions, keys), (hidden, cell) = state
        energy = self.energy((keys + self.query(hidden)[:, None]).tanh())  # eq. 4
        attention = energy.squeeze(-1).softmax(dim=1)  # [B, R]; eq. 5
        context = self.gate(hidden).sigmoid() * (attention[:, None] @ regions).squeeze(1)  # section 4.2.1
        hidden, cell = self.cell(torch.cat([word, context], dim=-1), (hidden, cell))
        return State(state.picture, (hidden, cell)), torch.cat([hidden, context], dim=-1), attention

    def _predict(self, word: Tensor, found: Tensor) -> Tensor:
        return self.output(self.dropout((word + self.deep(found)).tanh())).log_softmax(dim=-1)  # eq. 7

    def step(self, state: State, token: Tensor) -> tuple[Tensor, State, Tensor]:
        word = self.to_word(self.embedding(token))
        state, found, attention = self._advance(state, word)
        return self._predict(word, found), state, attention

    def forward(self, image: ImageFeatures, text: Text) -> Reading:
        inputs, targets = shifted(text)
        words = self.to_word(self.embedding(inputs))
        if self.training and self.word_dropout:
            words = words * (torch.rand_like(words[..., :1]) >= self.word_dropout)
        state = self.start(image)
        sentence = self.to_sentence(state.memory[0])
        found, attention = [], []
        for word in words.unbind(dim=1):
            state, found_here, attention_here = self._advance(state, word)
            found.append(found_here)
            attention.append(attention_here)
        return Reading(
            self._predict(words, torch.stack(found, dim=1)), torch.stack(attention, dim=1), sentence, targets
        )


CAPTIONERS = {"sat": ShowAttendTell}
