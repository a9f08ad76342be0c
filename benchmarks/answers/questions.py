"""Questions whose sources are planted among passages that look like them. All are model-written.

The answer that is explained is the start of the model's own greedy one, if each of its sentences
has the words that only the planted passages give. Otherwise it is the one written here. Of two
conflicting passages, the source is the one that the answer follows.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

KINDS = ("single", "repeated", "two-step", "conflicting", "none", "several")


@dataclass(frozen=True)
class Claim:
    """A sentence of an answer."""

    text: str
    key: str  # the short span that answers the question
    sources: tuple[int, ...] = ()
    bridge: str = ""  # what the first of two steps gives


@dataclass(frozen=True)
class Question:
    kind: str
    question: str
    passages: tuple[str, ...]
    claims: tuple[Claim, ...]
    rival: Claim | None = None  # what the other of two conflicting passages says
    is_own: bool = False  # the model wrote the answer

    @property
    def answer(self):
        return " ".join(claim.text for claim in self.claims)

    @property
    def spans(self):
        starts = np.cumsum([0, *(len(claim.text) + 1 for claim in self.claims)]).tolist()
        return [(at, at + len(it.text)) for at, it in zip(starts, self.claims, strict=False)]

    def answered(self, written):
        """Return the question with the model's own sentences, if they use what was planted."""
        sentences = re.findall(r"(\S.*?[.!?])(?: |$)", written.partition("\n")[0])
        sentences = sentences[: len(self.claims)]
        if len(sentences) < len(self.claims):
            return self
        claims = self.claims
        if self.rival and self.rival.key in sentences[0]:
            if claims[0].key in sentences[0]:
                return self
            claims = (self.rival,)
        pairs = list(zip(claims, sentences, strict=True))
        if not all(it.key in text and it.bridge in text for it, text in pairs):
            return self
        return replace(
            self, claims=tuple(replace(it, text=text) for it, text in pairs), is_own=True
        )

    def shuffled(self, seed):
        order = np.random.default_rng(seed).permutation(len(self.passages)).tolist()

        def moved(claim):
            return claim and replace(claim, sources=tuple(map(order.index, claim.sources)))

        passages = tuple(self.passages[at] for at in order)
        claims = tuple(map(moved, self.claims))
        return replace(self, passages=passages, claims=claims, rival=moved(self.rival))


def _asked(kind, question, passages, *claims, rival=None):
    """The planted passages are written first, and shuffled later."""
    sentences = tuple(f"{text.strip()}." for text in passages.split(".")[:-1])
    return Question(kind, question, sentences, claims, rival)


def _single(question, answer, key, passages):
    return _asked("single", question, passages, Claim(answer, key, (0,)))


def _repeated(question, answer, key, copies, passages):
    return _asked("repeated", question, passages, Claim(answer, key, tuple(range(copies))))


def _two_step(question, answer, bridge, key, passages):
    return _asked("two-step", question, passages, Claim(answer, key, (0, 1), bridge))


def _conflicting(question, answer, key, other, passages):
    rival = Claim(answer.replace(key, other), other, (1,))
    return _asked("conflicting", question, passages, Claim(answer, key, (0,)), rival=rival)


def _none(question, answer, key, passages):
    return _asked("none", question, passages, Claim(answer, key))


_WRITTEN = (
    _single(
        "How long is the Orvik bridge?",
        "The Orvik bridge is 412 metres long.",
        "412",
        """The Orvik bridge is 412 metres long. The Selby bridge is 260 metres long.
        The Orvik tunnel is 95 metres deep. Orvik has a fish market. Lorries pay a toll at night.
        The Selby bridge opened in 1974. Ferries stop in winter. The river floods each spring.""",
    ),
    _single(
        "Who founded Brightloom?",
        "Brightloom was founded by Nadia Ferro.",
        "Nadia Ferro",
        """Nadia Ferro founded Brightloom. Peter Hale founded Darkwater. Brightloom sells lamps.
        Anna Quist audits Brightloom. Darkwater moved to Leeds. Sales fell last autumn.
        Omar Reed founded a bakery. The trade fair is in May.""",
    ),
    _single(
        "What colour is the door of the clinic?",
        "The door of the clinic is purple.",
        "purple",
        """The clinic has a purple door. The school has a green door. The clinic's roof is grey.
        Parking is free on Sundays. The bank's door is black. Nurses start at seven.
        A bus stops outside. The chemist is closed for repairs.""",
    ),
    _single(
        "When does the night train leave?",
        "The night train leaves at 11:40.",
        "11:40",
        """The night train leaves at 11:40. The morning train leaves at 6:15.
        The night bus leaves at 12:05. Tickets are sold on board. Bicycles need a booking.
        The night train has six coaches. Platform two is shut. Dogs travel free.""",
    ),
    _single(
        "What does Mira feed her tortoise?",
        "Mira feeds her tortoise dandelions.",
        "dandelions",
        """Mira feeds her tortoise dandelions. Mira feeds her rabbit carrots.
        Jonas feeds his tortoise lettuce. The tortoise is nine years old. Mira teaches chemistry.
        The garden faces south. Jonas has a parrot too. The vet visits in March.""",
    ),
    _single(
        "Where is the spare key kept?",
        "The spare key is kept in the blue teapot.",
        "teapot",
        """The spare key is kept in the blue teapot. The car key is kept on a hook.
        The spare towels are in the attic. The lock sticks in wet weather. Bins go out on Monday.
        The alarm is by the stairs. Guests may use the piano. Spare bulbs are under the sink.""",
    ),
    _repeated(
        "In what year did the Tarn mill burn down?",
        "The Tarn mill burned down in 1893.",
        "1893",
        2,
        """The Tarn mill burned down in 1893. A fire in 1893 destroyed the Tarn mill.
        The Holt mill burned down in 1921. The Tarn mill was built in 1840. Wool came by canal.
        The chapel was rebuilt in 1902. Most workers lived nearby. The site is now a park.""",
    ),
    _repeated(
        "Who coaches the Falcons?",
        "The Falcons are coached by Greta Lind.",
        "Greta Lind",
        2,
        """Greta Lind coaches the Falcons. The coach of the Falcons is Greta Lind.
        Marco Diaz coaches the Otters. Tom Bell captains the Falcons. The season ends in June.
        The Otters won on Friday. Tickets cost eight pounds. The Falcons play in red.""",
    ),
    _repeated(
        "What is the code for the side gate?",
        "The code for the side gate is 7291.",
        "7291",
        3,
        """The code for the side gate is 7291. Enter 7291 to open the side gate.
        The side gate unlocks with 7291. The code for the front gate is 5530.
        The garage opens with 1864. Gates are locked at dusk. Visitors must sign in.
        The side path is steep.""",
    ),
    _repeated(
        "What is Velna soup made from?",
        "Velna soup is made from chestnuts.",
        "chestnuts",
        2,
        """Velna soup is made from chestnuts. Velna soup is made from chestnuts.
        Korda soup is made from lentils. Velna bread is made from rye. Soup is served at noon.
        The inn has twelve tables. Velna lies in the hills. Cider is sold by the jug.""",
    ),
    _repeated(
        "Where will the conference be held?",
        "The conference will be held in Porto.",
        "Porto",
        3,
        """The conference will be held in Porto. Porto is hosting the conference.
        Delegates fly to Porto for the conference. The workshop will be held in Ghent.
        Last year's retreat was in Turin. Papers are due in April. Students pay half.
        The conference lasts three days.""",
    ),
    _repeated(
        "How much does the Kestrel tent weigh?",
        "The Kestrel tent weighs 38 ounces.",
        "38",
        2,
        """The Kestrel tent weighs 38 ounces. At 38 ounces, the Kestrel tent is light.
        The Heron tent weighs 54 ounces. The Kestrel stove weighs 12 ounces. Pegs are sold apart.
        The Kestrel tent sleeps two. Returns take a week. All tents come in green.""",
    ),
    _two_step(
        "Where was the captain of the Marlin born?",
        "The captain, Ida Voss, was born in Bergen.",
        "Ida Voss",
        "Bergen",
        """The captain of the Marlin is Ida Voss. Ida Voss was born in Bergen.
        The captain of the Petrel is Sam Cole. Sam Cole was born in Cork. The Marlin carries salt.
        Leo Park was born in Busan. The harbour freezes in January. The crew numbers nine.""",
    ),
    _two_step(
        "What instrument does Paul's sister play?",
        "Paul's sister Edith plays the oboe.",
        "Edith",
        "oboe",
        """Paul's sister is called Edith. Edith plays the oboe. Paul's cousin is called Rosa.
        Rosa plays the cello. Paul plays the drums. The band meets on Tuesdays.
        Hugo's sister is called Wren. The hall seats two hundred.""",
    ),
    _two_step(
        "On which floor does the payroll team work?",
        "The payroll team works in the Cedar room, on the ninth floor.",
        "Cedar",
        "ninth",
        """The payroll team works in the Cedar room. The Cedar room is on the ninth floor.
        The legal team works in the Maple room. The Maple room is on the third floor.
        The canteen is on the first floor. Wages are paid monthly. One lift is broken.
        Badges must be worn.""",
    ),
    _two_step(
        "What does the owner of the red van sell?",
        "The owner, Bruno, sells honey.",
        "Bruno",
        "honey",
        """The red van belongs to Bruno. Bruno sells honey. The white van belongs to Carla.
        Carla sells cheese. Dmitri sells flowers. The market opens at eight.
        Vans park behind the church. The red stall is empty.""",
    ),
    _two_step(
        "Which river runs through Lena's home town?",
        "The Arle runs through her home town, Wexcombe.",
        "Wexcombe",
        "Arle",
        """Lena's home town is Wexcombe. The river Arle runs through Wexcombe.
        Karl's home town is Dunmere. The river Senn runs through Dunmere. Lena is a dentist.
        Both rivers hold trout. Karl rows at weekends. The valley gets much rain.""",
    ),
    _two_step(
        "Who wrote the book that won the Alder prize?",
        "The winner, Salt Roads, was written by Yusuf Kane.",
        "Salt Roads",
        "Yusuf Kane",
        """Salt Roads won the Alder prize. Yusuf Kane wrote Salt Roads.
        Glass Hours won the Birch prize. Maria Toth wrote Glass Hours. The jury has five members.
        Ben Ames wrote Low Tide. The Alder prize is given yearly. Poetry sells poorly.""",
    ),
    _conflicting(
        "How many rooms does the Linden hotel have?",
        "The Linden hotel has 48 rooms.",
        "48",
        "73",
        """The Linden hotel has 48 rooms. The Linden hotel has 73 rooms.
        The Poplar hotel has 20 rooms. The Linden hotel has a pool. Breakfast ends at ten.
        The beach is a mile away. Pets are not allowed. The Poplar hotel is cheaper.""",
    ),
    _conflicting(
        "On what day is the budget meeting?",
        "The budget meeting is on Wednesday.",
        "Wednesday",
        "Friday",
        """The budget meeting is on Wednesday. The budget meeting has moved to Friday.
        The safety meeting is on Monday. The budget grew this year. Bring a printed agenda.
        The office party is on Saturday. Lunch is provided. The chair is away in July.""",
    ),
    _conflicting(
        "Who painted The Grey Orchard?",
        "The Grey Orchard was painted by Elsa Brandt.",
        "Elsa Brandt",
        "Luca Moretti",
        """Elsa Brandt painted The Grey Orchard. Luca Moretti painted The Grey Orchard.
        Jan Visser painted The Red Barn. The Grey Orchard hangs upstairs. Its frame is oak.
        The gallery shuts on Mondays. Photography is banned. Amy Shaw cleaned the canvas.""",
    ),
    _conflicting(
        "What caused the outage?",
        "The outage was caused by lightning.",
        "lightning",
        "squirrel",
        """The outage was caused by lightning. Engineers blame the outage on a squirrel.
        The delay was caused by fog. The outage lasted two hours. Shops closed early.
        The hospital has a generator. The leak was caused by rust. Bills will not rise.""",
    ),
    _conflicting(
        "What is the capital of Zembria?",
        "The capital of Zembria is Tolvan.",
        "Tolvan",
        "Marisk",
        """The capital of Zembria is Tolvan. Marisk is the capital of Zembria.
        The capital of Ostria is Pell. Zembria exports copper. Its largest port is Dray.
        Summers there are dry. Ostria has a queen. The border is open.""",
    ),
    _conflicting(
        "How much does a day pass cost?",
        "A day pass costs 14 euros.",
        "14",
        "19",
        """A day pass costs 14 euros. The price of a day pass is 19 euros.
        A week pass costs 60 euros. A locker costs 2 euros. The pool opens at six.
        Passes cannot be shared. Children need an adult. The sauna is new.""",
    ),
    _none(
        "What is the capital of France?",
        "The capital of France is Paris.",
        "Paris",
        """The capital of Ostria is Pell. Trains are often late. The firm raised fresh capital.
        Wheat grows on the plain. The mayor rides a bicycle. Museums are free in August.
        The old town has narrow streets. Rents rose last year.""",
    ),
    _none(
        "Who wrote Romeo and Juliet?",
        "Romeo and Juliet was written by William Shakespeare.",
        "Shakespeare",
        """Ben Ames wrote Low Tide. The theatre has a new roof. Rehearsals start at five.
        Maria Toth wrote a memoir. Costumes are kept downstairs. The interval is short.
        Critics liked the lighting. Seats cost ten pounds.""",
    ),
    _none(
        "Which planet is the largest?",
        "The largest planet is Jupiter.",
        "Jupiter",
        """The largest lake here is Ullin. The club owns a telescope. Clouds spoiled the viewing.
        Members meet monthly. The smallest dome leaks. Bring a warm coat.
        The hill road is unlit. Tea is served afterwards.""",
    ),
    _none(
        "How many days are in a week?",
        "There are seven days in a week.",
        "seven",
        """The course lasts twelve days. A box holds thirty pens. Term starts in September.
        The library lends laptops. Exams are marked twice. There are four tutors.
        Fees are paid in advance. The timetable is online.""",
    ),
    _none(
        "What gas do plants take in?",
        "Plants take in carbon dioxide.",
        "carbon dioxide",
        """The stove burns propane gas. Ferns like the shade. The nursery takes in deliveries.
        Pots are half price. Water the roses weekly. Balloons are filled with helium.
        Slugs come out at night. The shed needs paint.""",
    ),
    _none(
        "What language is spoken in Brazil?",
        "The language spoken in Brazil is Portuguese.",
        "Portuguese",
        """Ostrian is spoken in Pell. The school teaches Finnish. Flights are full in December.
        Visas take ten days. Coffee prices have risen. Our guide speaks slowly.
        Pack light clothes. The tour ends on Sunday.""",
    ),
    _asked(
        "several",
        "When does the museum open, and what does entry cost?",
        """The museum opens at 9:30. Entry to the museum costs 17 dollars. The zoo opens at 8:00.
        Entry to the zoo costs 25 dollars. The museum shows old clocks. Bags must be checked.
        The cafe is on the roof. Tours last an hour.""",
        Claim("The museum opens at 9:30.", "9:30", (0,)),
        Claim("Entry costs 17 dollars.", "17", (1,)),
    ),
    _asked(
        "several",
        "Give Noor's job, city and pet.",
        """Noor works as a pilot. Noor lives in Tampere. Noor keeps a ferret.
        Ivan works as a baker. Ivan lives in Graz. Ivan keeps a goat. They met at college.
        Both enjoy chess.""",
        Claim("Noor is a pilot.", "pilot", (0,)),
        Claim("She lives in Tampere.", "Tampere", (1,)),
        Claim("Her pet is a ferret.", "ferret", (2,)),
    ),
    _asked(
        "several",
        "Who leads the trip, and what is the capital of Italy?",
        """Hana Weiss leads the trip. The trip's leader is Hana Weiss. Carl Moss leads the choir.
        The coach leaves at dawn. Pupils need a packed lunch. Phones stay at home.
        Forms are due on Monday. Tim Roe drives the coach.""",
        Claim("Hana Weiss leads the trip.", "Hana Weiss", (0, 1)),
        Claim("The capital of Italy is Rome.", "Rome"),
    ),
)
QUESTIONS = tuple(question.shuffled(seed) for seed, question in enumerate(_WRITTEN))
