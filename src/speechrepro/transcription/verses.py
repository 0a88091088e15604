"""The demo's verses, written for this project, the voice that reads them, and their files' names."""

VOICE = "en_US-ljspeech-medium"
VERSES = (
    "Por la calle de mi pueblo pasa el agua de la fuente, y la luna se detiene a mirar toda la gente.",
    "Tengo una pena escondida en el fondo de la casa, que se despierta de noche y con el día se pasa.",
    "Ay, barquito de la playa, no te vayas todavía, que mi madre está esperando a que vuelva la alegría.",
    "En la puerta de la iglesia dejé mi sombrero blanco, y el viento de la mañana se lo llevó por el campo.",
    "Dame la mano, morena, que la noche está muy fría, y el camino de la sierra no tiene luz todavía.",
    "Las campanas de la torre ya no tocan como antes, desde que se fue mi hermano con los otros caminantes.",
    "Una rosa colorada puse sobre tu ventana, para que pienses en mí cuando llegue la mañana.",
    "El río lleva mis cartas hasta la orilla del mar, y las olas me contestan que no te deje de amar.",
    "Yo no quiero tu dinero ni tu casa ni tu nombre, solo quiero la palabra que me diste como un hombre.",
    "Cuando canta mi vecina se callan los pajaritos, y salen a los balcones los abuelos y los niños.",
    "Ay, qué larga es la semana cuando no puedo mirarte, y qué corto es el domingo cuando tengo que dejarte.",
    "Debajo de los olivos duerme mi caballo negro, soñando con las estrellas de las noches del invierno.",
)


def recording_names(count: int) -> list[str]:
    return [f"verse-{number:02}.wav" for number in range(1, count + 1)]
